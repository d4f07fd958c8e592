//! Tells generated values from words, names and stand-ins.

/// How every placeholder begins.
pub(crate) const PLACEHOLDER_OPENING: &str = "[REDACTED:";

/// Splits a name into its words and numbers: `getHTTPReply_2` is `get`, `HTTP`, `Reply`, `2`.
pub(crate) fn parts(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = name;
    std::iter::from_fn(move || {
        rest = &rest[rest.iter().position(u8::is_ascii_alphanumeric)?..];
        let run = |from: usize, wanted: fn(&u8) -> bool| {
            from + rest[from..].iter().take_while(|b| wanted(b)).count()
        };
        let length = match run(0, u8::is_ascii_uppercase) {
            0 if rest[0].is_ascii_digit() => run(0, u8::is_ascii_digit),
            capitals @ (0 | 1) => run(capitals, u8::is_ascii_lowercase),
            capitals => {
                capitals - usize::from(rest.get(capitals).is_some_and(u8::is_ascii_lowercase))
            }
        };
        rest.split_off(..length)
    })
}

/// Whether `word` is, in any letter case, one of the space-separated lower-case `words`.
pub(crate) fn is_among(word: &[u8], words: &str) -> bool {
    let (Some(first), words) = (word.first(), words.as_bytes()) else { return false };
    memchr::memchr_iter(first.to_ascii_lowercase(), words).any(|at| {
        (at == 0 || words[at - 1] == b' ')
            && words.get(at + word.len()).is_none_or(|&next| next == b' ')
            && words
                .get(at..at + word.len())
                .is_some_and(|known| known.eq_ignore_ascii_case(word) && !known.contains(&b' '))
    })
}

/// Whether `value` holds one of the space-separated `words`, in any letter case.
pub(super) fn mentions(value: &[u8], words: &str) -> bool {
    words.split(' ').any(|word| {
        value.windows(word.len()).any(|here| here.eq_ignore_ascii_case(word.as_bytes()))
    })
}

pub(super) fn has_digit(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit)
}

pub(super) fn has_letter(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_alphabetic)
}

pub(super) fn has_both_cases(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_uppercase) && value.iter().any(u8::is_ascii_lowercase)
}

/// Hex digits, perhaps with the dashes of a UUID.
pub(super) fn is_hex(value: &[u8]) -> bool {
    value.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// Whether `value` looks randomly generated: little of it can be read as words.
pub(super) fn is_random(value: &[u8]) -> bool {
    if value.len() >= 16 && is_hex(value) {
        return has_digit(value) && has_letter(value);
    }
    let numbers = value
        .windows(2)
        .filter(|pair| pair[0].is_ascii_alphabetic() && pair[1].is_ascii_digit())
        .count();
    if value.len() >= 16
        && numbers > 2
        && numbers * 10 >= value.len()
        && value.iter().all(u8::is_ascii_alphanumeric)
    {
        return true;
    }
    let (mut readable, mut total) = (0, 0);
    for part in parts(value) {
        total += part.len();
        let consonants = part
            .split(|byte| b"aeiouy".contains(&byte.to_ascii_lowercase()))
            .map(<[u8]>::len)
            .max();
        if (3..=18).contains(&part.len())
            && consonants.is_some_and(|longest| longest < part.len().min(5))
        {
            readable += part.len();
        }
    }
    total >= 8 && has_letter(value) && readable * 100 < total * if total < 20 { 50 } else { 62 }
}

/// Whether `value`, or a long part of it, looks randomly generated. An address or a path never does.
pub(crate) fn looks_generated(value: &[u8]) -> bool {
    let is_encoded = value.len() >= 24
        && value.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte))
        && (is_hex(value) || has_both_cases(value));
    (is_encoded && has_digit(value) && is_random(value))
        || (is_jumble(value) && !value.contains(&b'/'))
        || value.split(|byte| !byte.is_ascii_alphanumeric()).any(is_generated_word)
}

/// The words in `text` that look randomly generated.
pub(crate) fn generated_parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| is_generated_word(it.as_bytes()))
}

fn is_generated_word(word: &[u8]) -> bool {
    let is_mixed = word.len() >= 10 && has_digit(word) && has_both_cases(word);
    (is_mixed || word.len() >= 16) && is_random(word)
}

/// Whether `value` is what a password generator gives, whose brackets and signs mean nothing.
pub(super) fn is_jumble(value: &[u8]) -> bool {
    let count = |byte: u8| value.iter().filter(|&&it| it == byte).count();
    let has_word = value.windows(5).any(|five| {
        five.iter().all(u8::is_ascii_lowercase) || five.iter().all(u8::is_ascii_uppercase)
    });
    let is_odd = count(b'(') != count(b')') || value.iter().any(|byte| b"!@#^".contains(byte));
    value.len() >= 8
        && is_odd
        && !has_word
        && has_digit(value)
        && has_both_cases(value)
        && !value.iter().any(|byte| b" {[\\".contains(byte))
}

/// Whether `value` reads as a name in a program: `x25519_private_key`, `X509KeyUsageFlags`.
pub(super) fn is_identifier(value: &[u8]) -> bool {
    let is_word = |part: &&[u8]| part.len() >= 3 && part[1..].iter().all(u8::is_ascii_lowercase);
    let named = if value.contains(&b'_') && !has_both_cases(value) {
        value.split(|&byte| byte == b'_').all(|part| part.len() <= 14)
    } else {
        parts(value).filter(is_word).count() > 1
            && parts(value).filter(is_word).map(<[u8]>::len).sum::<usize>() * 3 >= value.len() * 2
    };
    named
        && value.first().is_some_and(|first| !first.is_ascii_digit())
        && value.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether `value` stands where a secret would go: `xxxxxxxx`, `your-key-here`, `***`.
pub(super) fn is_stand_in(value: &[u8]) -> bool {
    let masked = value.iter().filter(|byte| b"xX*.#_-?".contains(byte)).count();
    let telling = "your placeholder redacted insert replace todo here hidden masked";
    masked * 3 > value.len() * 2
        || value.ends_with(b"...")
        || value.iter().all(|byte| b"0-".contains(byte))
        || (parts(value).any(|part| is_among(part, telling))
            && !(value.len() >= 32 && is_random(value)))
}

/// Whether `value` is filled in from elsewhere: `${PASSWORD}`, `{{ secret }}`, `<key>`, `%s`.
pub(super) fn is_reference(value: &[u8]) -> bool {
    let is_name = |name: &[u8]| {
        name.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_.:%@->[]'".contains(&byte))
            && !(has_digit(name) && has_both_cases(name))
    };
    match value {
        [b'$' | b'%' | b'#' | b'@', b'{' | b'(', ..]
        | [b'{' | b'<' | b'[' | b'(' | b'`' | b'\\', ..] => true,
        [b'$' | b'%' | b':' | b'@' | b'&' | b'*' | b'!', name @ ..] if is_name(name) => true,
        _ => mentions(value, "${ {{ {} $( [REDACTED:") || value.starts_with(b"-----"),
    }
}
