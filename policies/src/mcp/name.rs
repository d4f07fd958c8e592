//! The names under which a server's tools are offered.
//!
//! A name depends on nothing but the server's and the tool's own. So no tool that comes or goes can
//! take over another's name, and with it that one's grants.

use sha2::{Digest, Sha256};

/// The longest name of a server, which leaves room for some of each tool's.
pub const MAX_SERVER_NAME: usize = 40;
const MAX_NAME: usize = 64;
const DIGITS: usize = 8;

fn is_snake(c: char) -> bool {
    matches!(c, 'a'..='z' | '0'..='9' | '_')
}

/// Whether `NAME__*` can match the tools of a server of this name and of no other.
pub fn is_server_name(name: &str) -> bool {
    name.len() <= MAX_SERVER_NAME
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(is_snake)
        && !name.contains("__")
        && !name.ends_with('_')
}

/// `text` in snake case: `getWeather` and `get-weather` both give `get_weather`.
pub fn stem(text: &str) -> String {
    let mut snake = String::new();
    let mut after_lower = false;
    for c in text.chars() {
        if c.is_ascii_uppercase() && after_lower {
            snake.push('_');
        }
        after_lower = c.is_ascii_lowercase();
        snake.push(Some(c.to_ascii_lowercase()).filter(|c| is_snake(*c)).unwrap_or('_'));
    }
    snake
}

/// The offered name: `SERVER__TOOL` if every provider accepts that. Any other name is made to fit, and ends in a
/// digest.
pub fn offered_name(server: &str, tool: &str) -> String {
    let plain = format!("{server}__{tool}");
    let last = plain.rsplit('_').next().unwrap_or_default();
    let looks_made = last.len() == DIGITS && last.bytes().all(|it| it.is_ascii_hexdigit());
    if plain.len() <= MAX_NAME && plain.chars().all(is_snake) && !looks_made {
        return plain;
    }
    let mut name = format!("{server}__{}", stem(tool));
    name.truncate(name.floor_char_boundary(MAX_NAME - DIGITS - 1));
    format!("{name}_{}", &hex::encode(Sha256::digest(tool))[..DIGITS])
}
