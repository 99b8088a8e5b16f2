//! The certificate authority with which the host stands in for a server.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rewarm_types::HostName;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

/// An authority that only guests trust. Its key stays on the host, and signs for hosts with a credential only.
pub struct Authority {
    key: KeyPair,
    certificate: String,
}

impl Authority {
    /// Blocks to read the key and certificate in `path`. The first time it makes them, for their owner alone.
    pub fn open(path: &Path) -> io::Result<Self> {
        let text = match std::fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                create(path).and_then(|()| std::fs::read_to_string(path))
            }
            read => read,
        }?;
        let damaged =
            || io::Error::new(ErrorKind::InvalidData, "it is damaged; delete it to have a new one made");
        let (key, certificate) = text.split_at(text.find(CERTIFICATE_START).ok_or_else(damaged)?);
        // Whatever else the file holds must not reach a guest.
        let (certificate, _) = certificate.split_once("-----END CERTIFICATE-----").ok_or_else(damaged)?;
        let certificate = format!("{certificate}-----END CERTIFICATE-----\n");
        Ok(Self { key: KeyPair::from_pem(key).map_err(|_| damaged())?, certificate })
    }

    /// What a guest must trust, in PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// Hexadecimal digits that tell this authority from another data directory's.
    pub fn id(&self) -> String {
        id(&self.key)
    }

    /// A certificate for `name`, with a key that is never stored.
    pub(super) fn issue(
        &self,
        name: &HostName,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
        let mut leaf = CertificateParams::new([name.to_string()])?;
        leaf.distinguished_name.push(DnType::CommonName, "rewarm");
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = leaf.signed_by(&key, &Issuer::new(description(&self.key), &self.key))?;
        Ok((certificate.into(), key.into()))
    }
}

fn id(key: &KeyPair) -> String {
    hex::encode(&CertificateParams::default().key_identifier(key)[..8])
}

/// Never changes, because the certificates that it issues must name the one that guests already hold.
fn description(key: &KeyPair) -> CertificateParams {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, format!("rewarm authority {}", id(key)));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    authority
}

/// Of several callers at once, the first wins.
fn create(path: &Path) -> io::Result<()> {
    let key = KeyPair::generate().map_err(io::Error::other)?;
    let certificate = description(&key).self_signed(&key).map_err(io::Error::other)?;
    let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all((key.serialize_pem() + &certificate.pem()).as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => std::fs::File::open(folder)?.sync_all(),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn callers_at_once_get_one_authority_whose_key_is_private() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("authority.pem");
        let open = || Authority::open(&path).unwrap().certificate().to_owned();
        let certificates = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(open)).map(|thread| thread.join().unwrap())
        });
        assert!(
            certificates.iter().all(|certificate| *certificate == open() && !certificate.contains("KEY"))
        );
        assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 1);

        std::fs::write(&path, &certificates[0]).unwrap();
        assert!(Authority::open(&path).is_err_and(|error| error.to_string().contains("damaged")));
    }
}
