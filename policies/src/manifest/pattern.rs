//! Rewrites the patterns that JavaScript takes without its flag `u`, and the validator does not.

use serde_json::Value;

/// `schema` with each such pattern in a form that means the same.
pub(super) fn with_usable_patterns(schema: &Value) -> Value {
    match schema {
        Value::Array(items) => items.iter().map(with_usable_patterns).collect(),
        Value::Object(fields) => Value::from_iter(fields.iter().map(|(key, value)| {
            match (key.as_str(), value) {
                ("pattern", Value::String(pattern)) => (key, strict(pattern).into()),
                ("const" | "enum", _) if !value.is_object() => (key, value.clone()),
                ("patternProperties", Value::Object(all)) => (
                    key,
                    all.iter()
                        .map(|(pattern, it)| (strict(pattern), with_usable_patterns(it)))
                        .collect(),
                ),
                _ => (key, with_usable_patterns(value)),
            }
        })),
        _ => schema.clone(),
    }
}

/// Spells out what Annex B of ECMAScript leaves to the context.
fn strict(pattern: &str) -> String {
    let starts_with_set = |text: &str| {
        text.strip_prefix('\\').is_some_and(|it| it.starts_with(|c| "dDsSwW".contains(c)))
    };
    let literal =
        |c: char| if c.is_ascii_punctuation() { format!(r"\x{:02X}", c as u32) } else { c.into() };
    let (mut strict, mut rest, mut in_class, mut after_set) =
        (String::new(), pattern, false, false);
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let count = after.split_once('}').map(|it| it.0).filter(|it| {
            it.starts_with(|c: char| c.is_ascii_digit())
                && it.chars().all(|c| c.is_ascii_digit() || c == ',')
        });
        let (text, bytes) = match (c, after.chars().next(), count) {
            ('\\', Some('b'), _) if in_class => (r"\x08".into(), 2),
            ('\\', Some('0'), _) => (r"\x00".into(), 2),
            ('\\', Some('p' | 'P' | 'u'), _) if after[1..].starts_with('{') => {
                let end = rest.find('}').map_or(rest.len(), |at| at + 1);
                (rest[..end].into(), end)
            }
            ('\\', Some(next), _) if "bBcdDfknrsStuvwWx123456789".contains(next) => {
                (rest[..2].into(), 2)
            }
            ('\\', Some(next), _) => (literal(next), 1 + next.len_utf8()),
            ('-', ..) if in_class && (after_set || starts_with_set(after)) => (literal(c), 1),
            ('[' | '&' | '~', ..) if in_class => (literal(c), 1),
            ('[', ..) if after.starts_with("^]") => (r"[\s\S]".into(), 3),
            ('[', Some(']'), _) => (r"[^\s\S]".into(), 2),
            ('[', ..) | (']', ..) if in_class == (c == ']') => {
                in_class = !in_class;
                (c.into(), 1)
            }
            ('{', _, Some(count)) if !in_class => (format!("{{{count}}}"), count.len() + 2),
            ('{' | '}' | ']', ..) => (literal(c), 1),
            _ => (c.into(), c.len_utf8()),
        };
        strict += &text;
        (after_set, rest) = (starts_with_set(rest), &rest[bytes..]);
    }
    strict
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pattern_means_what_it_does_in_javascript() {
        for (pattern, fits, misfits) in [
            (r"^[\w-.]+$", "a-b.c", "a,b"),
            (r"^[.-\d]+$", "1-.", "/"),
            (r"^[^[\]]+$", "ab", "a["),
            (r"^\_\@\h\'$", "_@h'", "_@a'"),
            (r"^{{\w{1,2}}}$", "{{ab}}", "{{abc}}"),
            (r"^a[^]b]$", "a\nb]", "ab]"),
            (r"^(?!x)[\w-+]{2}é$", "a+é", "x+é"),
            (r"^[^\0\s-/]$", "a", "\0"),
        ] {
            let schema = with_usable_patterns(
                &json!({ "properties": { "pattern": { "pattern": pattern } } }),
            );
            let validator = jsonschema::validator_for(&schema).expect(pattern);
            let takes = |text| validator.is_valid(&json!({ "pattern": text }));
            assert!(takes(fits) && !takes(misfits), "{pattern}");
        }
    }
}
