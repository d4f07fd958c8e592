//! Splits a response into JSON texts, whether it is server-sent events, JSON lines or one document.
//!
//! The format is detected from the first line, because servers mislabel their responses and ignore
//! `stream`.

use std::mem;

use serde::de::IgnoredAny;

use super::failure::ReplyError;

/// Frames are limited because parsed JSON can take thirty times as much memory as its text.
const MAX_FRAME_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Default, PartialEq)]
enum Framing {
    #[default]
    Unknown,
    Events,
    Lines,
    Document,
}

#[derive(Default)]
pub(super) struct Frames {
    framing: Framing,
    /// The bytes of the current line, whose end has not arrived yet.
    line: Vec<u8>,
    after_return: bool,
    /// The data of the open event, or the document so far.
    data: String,
    is_open: bool,
    /// Whether the last line was the first of `data`.
    just_opened: bool,
    is_error: bool,
}

type FrameSink<'a> = &'a mut dyn FnMut(&str) -> Result<(), ReplyError>;

impl Frames {
    pub(super) fn push(&mut self, mut bytes: &[u8], sink: FrameSink<'_>) -> Result<(), ReplyError> {
        while let Some((&first, rest)) = bytes.split_first() {
            if mem::take(&mut self.after_return) && first == b'\n' {
                bytes = rest;
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
                return self.extend_line(bytes);
            };
            self.extend_line(&bytes[..end])?;
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
            self.end_line(sink)?;
        }
        Ok(())
    }

    /// Passes the remaining data to `sink` when the response ends.
    pub(super) fn finish(&mut self, sink: FrameSink<'_>) -> Result<(), ReplyError> {
        self.end_line(sink)?;
        self.dispatch(sink)
    }

    fn extend_line(&mut self, bytes: &[u8]) -> Result<(), ReplyError> {
        if self.data.len() + self.line.len() + bytes.len() > MAX_FRAME_BYTES {
            let limit = MAX_FRAME_BYTES >> 20;
            return Err(ReplyError::Broken(format!(
                "a piece of the reply is larger than {limit} MiB"
            )));
        }
        self.line.extend_from_slice(bytes);
        Ok(())
    }

    fn end_line(&mut self, sink: FrameSink<'_>) -> Result<(), ReplyError> {
        let mut bytes = mem::take(&mut self.line);
        let mut line = str::from_utf8(&bytes)
            .map_err(|_| ReplyError::Broken("the reply is not valid UTF-8".into()))?;
        if self.framing == Framing::Unknown {
            line = line.trim_start_matches('\u{feff}').trim_start();
            self.framing = match line.split(':').next() {
                _ if line.is_empty() => Framing::Unknown,
                Some("" | "data" | "event" | "id" | "retry" | "error") => Framing::Events,
                _ if is_json(line) => Framing::Lines,
                _ => Framing::Document,
            };
        }
        match self.framing {
            Framing::Events => self.event_line(line, sink)?,
            Framing::Lines if !line.trim().is_empty() => sink(line)?,
            Framing::Document => self.add(line),
            _ => {}
        }
        bytes.clear();
        self.line = bytes;
        Ok(())
    }

    fn event_line(&mut self, line: &str, sink: FrameSink<'_>) -> Result<(), ReplyError> {
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        // Some servers leave out the empty line between events.
        if line.is_empty() || (mem::take(&mut self.just_opened) && is_json(&self.data)) {
            self.dispatch(sink)?;
        }
        match field {
            "data" => self.add(value.strip_prefix(' ').unwrap_or(value)),
            "event" => self.is_error = value.trim() == "error",
            // llama.cpp has a field of its own for errors, and some relays break off with bare JSON.
            "error" => return Err(ReplyError::Reported(value.to_owned())),
            _ if line.starts_with('{') && is_json(line) => sink(line)?,
            _ => {}
        }
        Ok(())
    }

    fn add(&mut self, line: &str) {
        self.just_opened = !self.is_open;
        if mem::replace(&mut self.is_open, true) {
            self.data.push('\n');
        }
        self.data.push_str(line);
    }

    fn dispatch(&mut self, sink: FrameSink<'_>) -> Result<(), ReplyError> {
        match self.data.trim() {
            data if mem::take(&mut self.is_error) => {
                return Err(ReplyError::Reported(data.to_owned()));
            }
            "" => {}
            data => sink(data)?,
        }
        self.data.clear();
        (self.is_open, self.just_opened) = (false, false);
        Ok(())
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}
