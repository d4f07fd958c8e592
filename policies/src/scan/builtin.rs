//! Walks a text from left to right and tries the built-in rules where the sieve points.

use super::kind::Finding;
use super::rules::{self, KEY_LINE};
use super::sieve::{self, Sieve, TAIL};
use super::text::Text;

/// A stretch of text that a rule has claimed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Claim {
    Found(Finding),
    /// A placeholder. Nothing inside it is a finding.
    Placeholder {
        start: usize,
        end: usize,
    },
}

impl Claim {
    pub(super) fn span(&self) -> (usize, usize) {
        match *self {
            Self::Found(Finding { start, end, .. }) | Self::Placeholder { start, end } => {
                (start, end)
            }
        }
    }

    pub(super) fn span_mut(&mut self) -> [&mut usize; 2] {
        match self {
            Self::Found(Finding { start, end, .. }) | Self::Placeholder { start, end } => {
                [start, end]
            }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Walk {
    /// The first position that is still to be tried.
    pub(super) next: usize,
    /// The end of the last claim.
    claimed: usize,
    /// Lines of base64 up to here have been followed, and led to no private key.
    followed: usize,
}

impl Walk {
    /// Adds what can be decided to `claims`, and returns the position before which no more can start.
    pub(super) fn advance(
        &mut self,
        source: &str,
        complete: bool,
        claims: &mut Vec<Claim>,
    ) -> usize {
        let text = Text::new(source);
        let mut sieve = Sieve::new(source.as_bytes(), self.next);
        // A page can begin with any remainder of a key's line, however short.
        let mut first = (self.next == 0).then_some((0, sieve::LINE));
        while let Some((at, classes)) = first.take().or_else(|| sieve.next()) {
            let mut followed = self.followed;
            let claim = self.try_rules(&text, at, classes, &mut followed);
            if text.ran_out() && !complete {
                return self.pause(&text, at, source.len());
            }
            self.followed = followed;
            if let Some(claim) = claim {
                claims.push(claim);
                self.claimed = claim.span().1;
                self.next = self.claimed.max(at + 1);
                sieve = Sieve::new(source.as_bytes(), self.next);
            }
        }
        if complete { source.len() } else { self.pause(&text, source.len(), source.len()) }
    }

    fn pause(&mut self, text: &Text, undecided: usize, length: usize) -> usize {
        // The last positions were sieved with a window that was not full, so they are tried again.
        self.next = self.next.max(undecided.min(length.saturating_sub(TAIL)));
        rules::earliest_start(text, undecided).max(self.claimed)
    }

    fn try_rules(
        &self,
        text: &Text,
        at: usize,
        classes: u32,
        followed: &mut usize,
    ) -> Option<Claim> {
        let rule = |class: u32, rule: fn(&Text, usize) -> Option<Finding>| {
            if classes & class == 0 { None } else { rule(text, at) }
        };
        if classes & sieve::PLACEHOLDER != 0
            && let Some(end) = rules::placeholder(text, at)
        {
            return Some(Claim::Placeholder { start: at, end });
        }
        rule(sieve::LINE, rules::key_fragment)
            .or_else(|| {
                let start = (at + TAIL + 1).checked_sub(KEY_LINE)?;
                let fresh = classes & sieve::LONG_RUN != 0 && start >= *followed;
                if fresh { rules::key_lines(text, start, followed) } else { None }
            })
            .or_else(|| rule(sieve::ISSUER, rules::issued))
            .or_else(|| rule(sieve::NAME, rules::setting))
            .or_else(|| rule(sieve::NUMBER, rules::number))
            .or_else(|| rule(sieve::AT_SIGN, rules::email))
            .or_else(|| rule(sieve::URL, rules::url_password))
            .or_else(|| rule(sieve::SCHEME, rules::authorization))
            .or_else(|| rule(sieve::IBAN, rules::iban))
            .or_else(|| rule(sieve::PEM, rules::private_key))
            .or_else(|| rule(sieve::USER_FLAG, rules::user_flag))
            // An `@` straight after a claim follows a password or a token, not a mailbox.
            .filter(|found| found.start >= self.claimed || self.claimed < at)
            .map(|found| Claim::Found(Finding { start: found.start.max(self.claimed), ..found }))
    }

    /// The text has lost its first `bytes`.
    pub(super) fn shift(&mut self, bytes: usize) {
        for position in [&mut self.next, &mut self.claimed, &mut self.followed] {
            *position = position.saturating_sub(bytes);
        }
    }
}
