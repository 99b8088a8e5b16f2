//! Random secrets, such as tokens and cookies, and the digests that the database keeps in their place.

/// 256 random bits, in hexadecimal.
pub fn random() -> String {
    hex::encode(random_key())
}

/// 256 random bits.
pub(crate) fn random_key() -> [u8; 32] {
    rand::random()
}

/// A secret with 160 random bits or more cannot be guessed, so it needs no slower hash than BLAKE3.
pub fn digest(secret: &str) -> String {
    blake3::hash(secret.as_bytes()).to_string()
}
