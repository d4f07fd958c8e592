//! Reads TOML and JSON that people wrote, and says where and how it is wrong.

use std::fmt;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::{Map, Number, Value};
use serde_path_to_error::Segment;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};

/// The most bytes in a job file or manifest.
pub const MAX_BYTES: usize = 4 << 20;

/// How deep the tables and lists of TOML may be nested.
const MAX_DEPTH: u32 = 80;

/// What is wrong with a job file or a manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The dotted key at fault. Empty if the text could not be parsed.
    pub key: String,
    /// What is wrong.
    pub message: String,
    /// The name that was probably meant.
    pub suggestion: Option<String>,
    /// The line, from 1.
    pub line: Option<usize>,
}

impl Fault {
    /// A fault in the value of `key`.
    pub fn new(key: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { key: key.into(), message: message.to_string(), ..Self::default() }
    }

    /// The same fault, in a document that holds the present one as `table`.
    #[doc(hidden)]
    pub fn within(self, table: &str) -> Self {
        let dot = if self.key.is_empty() || self.key.starts_with('[') { "" } else { "." };
        Self { key: format!("{table}{dot}{}", self.key), ..self }
    }

    /// Adds the line of the fault's key in `toml`, or else that of the nearest table above it.
    #[doc(hidden)]
    pub fn located_in(self, toml: &str) -> Self {
        let Ok(root) = parse_toml(toml) else { return self };
        let (mut value, mut span) = (root.get_ref(), None);
        for part in self.key.split(['.', '[', ']']).filter(|part| !part.is_empty()) {
            let inner =
                part.parse::<usize>().map_or_else(|_| value.get(part), |index| value.get(index));
            let Some(inner) = inner else { break };
            (value, span) = (inner.get_ref(), Some(inner.span()));
        }
        self.at(toml, span)
    }

    fn at(self, text: &str, span: Option<Range<usize>>) -> Self {
        let line =
            |span: &Range<usize>| text.bytes().take(span.start).filter(|&b| b == b'\n').count() + 1;
        Self { line: span.as_ref().map(line), ..self }
    }

    /// Names any lookalike character that a word processor or a web page has put into the line, since the reader
    /// cannot see it there.
    fn naming_lookalike(self, text: &str) -> Self {
        let line = self.line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
        let found = line.chars().find_map(|c| match c {
            '“' | '”' | '‘' | '’' | '„' => Some((c, "curly quote")),
            _ if c == '\u{200b}' || c.is_whitespace() && !c.is_ascii() => {
                Some((c, "special space"))
            }
            _ => None,
        });
        let Some((c, what)) = found else { return self };
        let message = format!("{}; the line has a {what} (U+{:04X})", self.message, c as u32);
        Self { message, ..self }
    }

    fn from_serde(path: &serde_path_to_error::Path, message: &str) -> Self {
        // serde quotes the unknown name first, and then each name that it knows.
        let mut quoted = message.split('`').skip(1).step_by(2);
        let unknown = quoted.next().filter(|_| message.starts_with("unknown "));
        let key = if path.iter().len() == 0 { String::new() } else { path.to_string() };
        let message = match message.strip_prefix("invalid type: ") {
            Some("map, expected a sequence") => format!("is a list; write each as `[[{key}]]`"),
            Some("sequence, expected a map") => {
                format!("has named parts; write each as `[{key}.NAME]`")
            }
            _ => message.to_owned(),
        };
        Self {
            suggestion: unknown.and_then(|unknown| nearest(unknown, quoted)).map(str::to_owned),
            ..Self::new(
                key,
                message
                    .replace("unknown field", "unknown key")
                    .replace("unknown variant", "unknown value")
                    .replace("expected u64", "expected a whole number, 0 or more, without quotes")
                    .replace("expected f64", "expected a number, without quotes"),
            )
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.message)?;
        self.suggestion.iter().try_for_each(|name| write!(f, "; did you mean `{name}`?"))
    }
}

impl std::error::Error for Fault {}

/// The name in `known` of which `typed` is probably a misspelling.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(128).flat_map(char::to_lowercase).collect();
    let scored = known.into_iter().map(|name| (strsim::jaro_winkler(&typed, name), name));
    scored
        .filter(|(score, _)| *score > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

pub fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    check_size(text)?;
    // The parser keeps a file's own line ends in a multi-line string, where they would reach a shell.
    let text = &text.replace("\r\n", "\n");
    // serde compiles a type once for each deserializer, and TOML's has three. So a JSON value stands between.
    let root = parse_toml(text)?;
    serde_path_to_error::deserialize(json_of(&root, text)?).map_err(|error| {
        let mut place = &root;
        for segment in error.path() {
            let inner = match segment {
                Segment::Seq { index } => place.get_ref().get(*index),
                Segment::Map { key } | Segment::Enum { variant: key } => place.get_ref().get(key),
                Segment::Unknown => None,
            };
            let Some(inner) = inner else { break };
            place = inner;
        }
        Fault::from_serde(error.path(), &error.inner().to_string()).at(text, Some(place.span()))
    })
}

/// Refuses TOML that is nested too deep, without building it. The parser limits brackets and the parts
/// of a key each on their own, and together they give a tree that overflows a stack.
pub fn check_toml_depth(text: &str) -> Result<(), Fault> {
    let (mut header, mut depth, mut outer, mut deep_at) = (0, 0, Vec::new(), None);
    let mut count = |event: Event| {
        match event.kind() {
            EventKind::StdTableOpen | EventKind::ArrayTableOpen => depth = 1,
            // Each part of a header may name a list of tables, which is two levels.
            EventKind::StdTableClose | EventKind::ArrayTableClose => header = 2 * depth,
            EventKind::KeySep => depth += 1,
            EventKind::InlineTableOpen | EventKind::ArrayOpen => {
                outer.push(depth);
                depth += 1;
            }
            EventKind::InlineTableClose | EventKind::ArrayClose => depth = outer.pop().unwrap_or(0),
            EventKind::ValueSep => depth = outer.last().map_or(header, |it| it + 1),
            EventKind::Newline if outer.is_empty() => depth = header,
            _ => {}
        }
        deep_at = deep_at.or((depth > MAX_DEPTH).then(|| event.span().start()));
    };
    let tokens = toml_parser::Source::new(text).lex().into_vec();
    parse_document(&tokens, &mut RecursionGuard::new(&mut count, MAX_DEPTH), &mut ());
    let why = format!("the text is nested more than {MAX_DEPTH} levels deep");
    deep_at.map_or(Ok(()), |at| Err(Fault::new("", why).at(text, Some(at..at))))
}

fn parse_toml(text: &str) -> Result<Spanned<DeValue<'_>>, Fault> {
    check_toml_depth(text)?;
    let root = DeTable::parse(text)
        .map_err(|e| Fault::new("", e.message()).at(text, e.span()).naming_lookalike(text))?;
    Ok(Spanned::new(root.span(), DeValue::Table(root.into_inner())))
}

/// The TOML value that `text` is, unless it is none or a job file would refuse it.
pub fn toml_value(text: &str) -> Option<Value> {
    check_toml_depth(&format!("key = {text}")).ok()?;
    json_of(&DeValue::parse(text).ok()?, text).ok()
}

/// A TOML value of `text` as JSON. A date becomes its text.
fn json_of(value: &Spanned<DeValue<'_>>, text: &str) -> Result<Value, Fault> {
    let refused = |why| Fault::new("", why).at(text, Some(value.span()));
    Ok(match value.get_ref() {
        DeValue::String(it) => it.as_ref().into(),
        DeValue::Boolean(it) => (*it).into(),
        DeValue::Datetime(it) => it.to_string().into(),
        DeValue::Integer(it) => i128::from_str_radix(it.as_str(), it.radix())
            .ok()
            .and_then(Number::from_i128)
            .ok_or_else(|| refused("the number is too large"))?
            .into(),
        DeValue::Float(it) => it
            .as_str()
            .parse()
            .ok()
            .and_then(Number::from_f64)
            .ok_or_else(|| refused("must be a finite number"))?
            .into(),
        DeValue::Array(items) => {
            let item = |(at, it)| json_of(it, text).map_err(|it| it.within(&format!("[{at}]")));
            items.iter().enumerate().map(item).collect::<Result<_, _>>()?
        }
        DeValue::Table(table) => {
            let mut fields = Map::new();
            for (key, inner) in table {
                let key = key.get_ref().as_ref();
                fields.insert(key.to_owned(), json_of(inner, text).map_err(|it| it.within(key))?);
            }
            fields.into()
        }
    })
}

pub fn from_json<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    check_size(text)?;
    let mut parser = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let value = serde_path_to_error::deserialize(&mut parser)
        .map_err(|e| Fault::from_serde(e.path(), &e.inner().to_string()))?;
    parser.end().map_err(|e| Fault::new("", e))?;
    Ok(value)
}

pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(value)
        .map_err(|e| Fault::from_serde(e.path(), &e.inner().to_string()))
}

fn check_size(text: &str) -> Result<(), Fault> {
    if text.len() > MAX_BYTES {
        return Err(Fault::new("", format!("the text is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;

    #[derive(Debug, serde::Deserialize)]
    struct File {
        budget: Budget,
    }

    #[test]
    fn a_misspelt_key_gets_its_line_and_a_suggestion() {
        let fault =
            from_toml::<File>("\u{feff}# mine\r\n[budget]\r\nmax_trns = 3\r\n").unwrap_err();
        assert_eq!((fault.line, fault.key.as_str()), (Some(3), "budget.max_trns"));
        assert_eq!(fault.suggestion.as_deref(), Some("max_turns"));
    }

    #[test]
    fn a_table_in_the_place_of_a_list_is_told_how_to_be_written() {
        let fault = from_toml::<std::collections::BTreeMap<String, Vec<Value>>>("[setup]");
        assert!(fault.unwrap_err().message.contains("[[setup]]"));
    }

    #[test]
    fn a_character_that_only_looks_right_is_named() {
        for (line, named) in [("a\u{a0}= 1", "special space (U+00A0)"), ("a = “b”", "curly quote")]
        {
            let fault = from_toml::<File>(&format!("[budget]\n{line}")).unwrap_err();
            assert!(fault.line == Some(2) && fault.message.contains(named), "{fault}");
        }
    }

    #[test]
    fn every_kind_of_toml_value_keeps_its_meaning_or_is_refused_by_its_line() {
        let text = "a = [1_000, 0xff, +2]\nb = 1_0.5e1\nc = 2026-01-02\nd.'e.f' = true";
        let all = serde_json::json!({ "a": [1000, 255, 2], "b": 105.0, "c": "2026-01-02", "d": { "e.f": true } });
        assert_eq!(from_toml::<Value>(text).unwrap(), all);
        for number in ["nan", "inf", "-inf", "1e999", "18446744073709551616"] {
            let fault = from_toml::<Value>(&format!("[a]\nb = {number}")).unwrap_err();
            assert_eq!((fault.line, fault.key.as_str()), (Some(2), "a.b"), "{number}");
        }
        assert_eq!(from_toml::<Value>("[[a]]\n[[a]]\nb = [1, nan]").unwrap_err().key, "a[1].b[1]");
    }

    #[test]
    fn brackets_headers_and_dotted_keys_count_together_as_levels() {
        let key = |parts| vec!["a"; parts].join(".");
        let nested = |tables, parts| {
            format!("b = {}1{}", format!("{{ {} = ", key(parts)).repeat(tables), "}".repeat(tables))
        };
        let wide = format!("c = [{}]\n", format!("{{ {} = 1 }},\n", key(9)).repeat(99));
        for text in [nested(80, 1), nested(8, 10), wide + &nested(8, 10)] {
            from_toml::<Value>(&text).unwrap();
        }
        let below_header = format!("[{}]\n{}", key(9), nested(70, 1));
        let lists = format!("b = {}", "[".repeat(100_000));
        for text in [nested(81, 1), nested(9, 9), nested(79, 79), below_header, lists] {
            let fault = from_toml::<Value>(&text).unwrap_err();
            assert!(fault.message.contains("more than 80 levels"), "{fault}");
        }
    }

    #[test]
    fn a_byte_order_mark_changes_nothing() {
        assert_eq!(
            from_toml::<File>("\u{feff}[budget]\nmax_turns = 3").unwrap().budget.max_turns,
            3
        );
        assert_eq!(
            from_json::<File>("\u{feff}{\"budget\":{\"max_turns\":3}}").unwrap().budget.max_turns,
            3
        );
    }

    #[test]
    fn a_fault_found_after_parsing_is_given_its_line() {
        let text = "[policy]\ngrants = [\n  { tool = 'a' },\n  { tool = 'b' },\n]\n";
        assert_eq!(Fault::new("policy.grants[1].tool", "no").located_in(text).line, Some(4));
    }
}
