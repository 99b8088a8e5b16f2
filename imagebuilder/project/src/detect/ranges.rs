//! Version ranges, from the syntax of each language's manifest to that of a recipe.

use rewarm_conda::Versions;

/// What `~1.2` allows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tilde {
    /// Any `1.2.x`, as for npm and Poetry.
    Patches,
    /// Any later `1.x`, as for Composer.
    LastPart,
}

/// `None` if `text` is no range.
pub(super) fn parse(text: &str, tilde: Tilde) -> Option<Versions> {
    let alternatives = text.split('|').filter(|alternative| !alternative.trim().is_empty());
    let alternatives: Vec<_> =
        alternatives.map(|alternative| all_of(alternative, tilde)).collect::<Option<_>>()?;
    alternatives.join("|").parse().ok()
}

/// Translates clauses that commas or spaces separate.
fn all_of(text: &str, tilde: Tilde) -> Option<String> {
    if let Some((first, last)) = text.split_once(" - ") {
        return all_of(&format!(">={first} <={last}"), tilde);
    }
    let mut clauses = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let after_operator = rest.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        let operator = &rest[..rest.len() - after_operator.len()];
        let (version, others) =
            after_operator.trim_start().split_once([' ', ',']).unwrap_or((after_operator.trim_start(), ""));
        clauses.push(clause(operator, version, tilde)?);
        rest = others.trim_start_matches([' ', ',']);
    }
    Some(clauses.join(","))
}

fn clause(operator: &str, version: &str, tilde: Tilde) -> Option<String> {
    // What follows the numbers is a wildcard or marks a preview.
    let digits =
        version.trim_start_matches('v').split(|each: char| !each.is_ascii_digit() && each != '.').next()?;
    let parts: Vec<u32> = digits.split('.').map_while(|part| part.parse().ok()).collect();
    if parts.is_empty() {
        return ["*", "x", "X"].contains(&version).then(|| "*".to_owned());
    }
    let number = joined(&parts);
    // The first version after all those that start with the same `count` parts.
    let after = |count: usize| {
        let mut next = parts[..count.clamp(1, parts.len())].to_vec();
        next.last_mut().into_iter().for_each(|last| *last = last.saturating_add(1));
        joined(&next)
    };
    Some(match operator {
        "^" => format!(">={number},<{}", after(1)),
        "~" if tilde == Tilde::Patches => format!(">={number},<{}", after(2)),
        "~" | "~>" | "~=" => format!(">={number},<{}", after(parts.len() - 1)),
        "" | "=" | "==" | "===" => number,
        "!=" => format!("!={number}.*"),
        "<=" => format!("<{}", after(parts.len())),
        "<" | ">" | ">=" => format!("{operator}{number}"),
        _ => return None,
    })
}

fn joined(parts: &[u32]) -> String {
    parts.iter().map(u32::to_string).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_manifests_syntax_keeps_its_meaning() {
        for (text, tilde, expected) in [
            ("^20.19.0 || >= 22.12", Tilde::Patches, ">=20.19.0,<21|>=22.12"),
            ("18 - 20", Tilde::Patches, ">=18,<21"),
            ("v20.x", Tilde::Patches, "20"),
            ("~3.9", Tilde::Patches, ">=3.9,<3.10"),
            ("^7.4|~8.1", Tilde::LastPart, ">=7.4,<8|>=8.1,<9"),
            ("~> 3.1.2", Tilde::LastPart, ">=3.1.2,<3.2"),
            (">=3.8, !=3.9.*, <=3.12", Tilde::Patches, ">=3.8,!=3.9.*,<3.13"),
            (">=3.13.0rc1", Tilde::Patches, ">=3.13.0"),
            ("*", Tilde::Patches, "*"),
        ] {
            assert_eq!(parse(text, tilde).unwrap().to_string(), expected);
        }
        assert!(parse("please use yarn", Tilde::Patches).is_none());
    }
}
