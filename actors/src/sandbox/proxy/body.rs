//! Passes on the body of one request, and nothing after it.
//!
//! The machine's proxy would take any further bytes for another request, to a host that was never
//! checked and under the user's login.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAX_LINE_BYTES: u64 = 4096;

/// How the end of a request's body is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BodyFraming {
    Bytes(u64),
    Chunked,
}

impl BodyFraming {
    /// `None` if two programs could disagree on where the body ends.
    pub(super) fn of(
        method: &str,
        minor_version: u8,
        headers: &[httparse::Header],
    ) -> Option<Self> {
        let values = |name| {
            let named = headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
            named.map(|it| it.value.trim_ascii()).collect::<Vec<_>>()
        };
        let body = match (&*values("content-length"), &*values("transfer-encoding")) {
            ([], []) => Self::Bytes(0),
            ([length], []) if length.iter().all(u8::is_ascii_digit) => {
                Self::Bytes(str::from_utf8(length).ok()?.parse().ok()?)
            }
            ([], [coding]) if minor_version == 1 && coding.eq_ignore_ascii_case(b"chunked") => {
                Self::Chunked
            }
            _ => return None,
        };
        let takes_none = ["GET", "HEAD"].iter().any(|it| method.eq_ignore_ascii_case(it));
        (!takes_none || body == Self::Bytes(0)).then_some(body)
    }

    pub(super) async fn copy(
        self,
        from: &mut (impl AsyncBufRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        if let Self::Bytes(length) = self {
            return copy_exactly(length, from, to).await;
        }
        loop {
            let Ok(httparse::Status::Complete((_, length))) =
                httparse::parse_chunk_size(&read_line(from).await?)
            else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            // The sizes are written anew, without extensions, and trailers are left out.
            to.write_all(format!("{length:x}\r\n").as_bytes()).await?;
            copy_exactly(length, from, to).await?;
            to.write_all(b"\r\n").await?;
            if length == 0 {
                return Ok(());
            } else if read_line(from).await? != b"\r\n" {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
    }
}

async fn read_line(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    from.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    Ok(line)
}

async fn copy_exactly(
    length: u64,
    from: &mut (impl AsyncBufRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let copied = tokio::io::copy_buf(&mut from.take(length), to).await?;
    if copied == length { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn nothing_after_the_body_is_passed_on() {
        for (body, sent, passed) in [
            (BodyFraming::Bytes(0), "", ""),
            (BodyFraming::Bytes(2), "hi", "hi"),
            (BodyFraming::Chunked, "02;a=b\r\nhi\r\n0\r\nA: b\r\n\r\n", "2\r\nhi\r\n0\r\n\r\n"),
        ] {
            let (sent, mut got) =
                (format!("{sent}GET http://b.test/ HTTP/1.1\r\n\r\n"), Vec::new());
            body.copy(&mut sent.as_bytes(), &mut got).await.unwrap();
            assert_eq!(String::from_utf8(got).unwrap(), passed);
        }
    }

    #[test]
    fn a_body_with_no_certain_end_is_refused() {
        let header = |name, value: &'static str| httparse::Header { name, value: value.as_bytes() };
        let (length, chunked) =
            (header("Content-Length", "2"), header("Transfer-Encoding", "chunked"));
        assert_eq!(BodyFraming::of("PUT", 1, &[length]), Some(BodyFraming::Bytes(2)));
        assert_eq!(BodyFraming::of("PUT", 1, &[length, chunked]), None);
        assert_eq!(BodyFraming::of("PUT", 1, &[length, length]), None);
        assert_eq!(BodyFraming::of("PUT", 1, &[header("Content-Length", "+2")]), None);
        assert_eq!(BodyFraming::of("PUT", 0, &[chunked]), None);
        assert_eq!(BodyFraming::of("GET", 1, &[length]), None);
    }
}
