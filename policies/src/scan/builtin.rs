//! Walks a text from left to right and tries the built-in rules at the positions that the prefilter finds.

use super::kind::Finding;
use super::prefilter;
use super::prefilter::{Prefilter, TAIL};
use super::rules::{self, KEY_LINE, Rows, Statement, Table, Tables};
use super::text::ScanText;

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
pub(super) struct BuiltinSearch {
    /// The first position that is still to be tried.
    pub(super) next: usize,
    /// The end of the last claim.
    claimed: usize,
    /// Lines of base64 up to here have been followed, and led to no private key.
    followed: usize,
    /// The table with a column of secrets that the walk is in.
    table: Option<Table>,
    /// The rows of the SQL statement that the walk is in, and the tables that were defined before it.
    rows: Option<Rows>,
    tables: Tables,
}

impl BuiltinSearch {
    /// Adds what can be decided to `claims`, and returns the position before which no more can start.
    pub(super) fn advance(
        &mut self,
        source: &str,
        complete: bool,
        claims: &mut Vec<Claim>,
    ) -> usize {
        let text = ScanText::new(source);
        let mut candidates = Prefilter::new(source.as_bytes(), self.next);
        // A page can begin with any remainder of a key's line, however short.
        let mut first = (self.next == 0).then_some((0, prefilter::LINE));
        while let Some((at, mut classes)) = first.take().or_else(|| candidates.next()) {
            if (self.table.is_some() || self.rows.is_some())
                && let Some(row) = self.read_rows(&text, at, complete, claims)
            {
                return self.pause(&text, row, source.len());
            }
            if at == source.len() && !complete {
                return self.pause(&text, at, source.len());
            }
            if classes & prefilter::NAME != 0 && rules::secret_word(&text, at).is_none() {
                classes &= !prefilter::NAME;
            }
            if classes == 0 && !text.ran_out() {
                continue;
            }
            let mut followed = self.followed;
            let claim = self.try_rules(&text, at, classes, &mut followed);
            let may_head = classes & prefilter::NAME != 0 && claim.is_none() && !self.is_in_table();
            let table = if may_head { Table::headed_at(&text, at) } else { None };
            let mut further =
                if claim.is_none() { further_on(&text, at, classes) } else { Vec::new() };
            let own = if let Some(Claim::Found(found)) = claim { Some(found) } else { None };
            for found in further.clone().into_iter().chain(own) {
                rules::replacements(&text, found, &mut further);
            }
            let statement =
                (classes & prefilter::KEYWORD != 0).then(|| self.tables.statement(&text, at));
            if text.ran_out() && !complete {
                return self.pause(&text, at, source.len());
            }
            claims.extend(further.into_iter().map(Claim::Found));
            match statement.flatten() {
                Some(Statement::Table(name, secrets)) => self.tables.define(name, secrets),
                Some(Statement::Rows(rows)) => self.rows = Some(rows),
                None => {}
            }
            self.followed = followed;
            if table.is_some() {
                self.table = table;
            }
            if let Some(claim) = claim {
                claims.push(claim);
                self.claimed = claim.span().1;
                self.next = self.claimed.max(at + 1);
                self.table.take_if(|table| table.next < self.claimed);
                self.rows.take_if(|rows| rows.next < self.claimed);
                candidates = Prefilter::new(source.as_bytes(), self.next);
            }
        }
        let undecided =
            self.read_rows(&text, source.len(), complete, claims).unwrap_or(source.len());
        if complete { source.len() } else { self.pause(&text, undecided, source.len()) }
    }

    fn is_in_table(&self) -> bool {
        self.table.as_ref().is_some_and(Table::was_in_row)
    }

    /// Reads the rows that start up to `until`. Returns the start of one that is not complete yet.
    fn read_rows(
        &mut self,
        text: &ScanText,
        until: usize,
        complete: bool,
        claims: &mut Vec<Claim>,
    ) -> Option<usize> {
        while let Some(rows) = self.rows.as_mut().filter(|rows| rows.next <= until) {
            let (found, next) = rows.cell(text);
            if text.ran_out() && !complete {
                return Some(self.table.as_ref().map_or(rows.next, |it| it.next.min(rows.next)));
            }
            match next {
                Some(next) => rows.pass(next),
                None => self.rows = None,
            }
            claims.extend(found.map(Claim::Found));
        }
        while let Some(table) = self.table.as_mut().filter(|table| table.next <= until) {
            let row = table.row(text);
            if text.ran_out() && !complete {
                return Some(table.next);
            }
            if !table.pass(&row) {
                self.table = None;
            }
            claims.extend(row.found.into_iter().map(Claim::Found));
        }
        None
    }

    fn pause(&mut self, text: &ScanText, undecided: usize, length: usize) -> usize {
        // The prefilter's window was not full at the last positions, so they are tried again.
        self.next = self.next.max(undecided.min(length.saturating_sub(TAIL)));
        rules::earliest_start(text, undecided).max(self.claimed)
    }

    fn try_rules(
        &self,
        text: &ScanText,
        at: usize,
        classes: u32,
        followed: &mut usize,
    ) -> Option<Claim> {
        let rule = |class: u32, rule: fn(&ScanText, usize) -> Option<Finding>| {
            if classes & class == 0 { None } else { rule(text, at) }
        };
        if classes == 0 {
            return None;
        } else if classes == prefilter::VALUE {
            return rules::paired_value(text, at).map(Claim::Found);
        }
        if classes & prefilter::PLACEHOLDER != 0
            && let Some(end) = rules::placeholder(text, at)
        {
            return Some(Claim::Placeholder { start: at, end });
        }
        rule(prefilter::LINE, rules::key_fragment)
            .or_else(|| {
                let start = (at + TAIL + 1).checked_sub(KEY_LINE)?;
                let fresh = classes & prefilter::LONG_RUN != 0 && start >= *followed;
                if fresh { rules::key_lines(text, start, followed) } else { None }
            })
            .or_else(|| rule(prefilter::ISSUER, rules::issued))
            .or_else(|| rule(prefilter::NAME, rules::directive))
            .or_else(|| rule(prefilter::NAME, rules::setting))
            .or_else(|| rule(prefilter::VALUE, rules::paired_value))
            .or_else(|| rule(prefilter::NUMBER, rules::number))
            .or_else(|| rule(prefilter::THOUSANDS, rules::card_in_thousands))
            .or_else(|| rule(prefilter::AT_SIGN, rules::address_password))
            .or_else(|| rule(prefilter::AT_SIGN, rules::email))
            .or_else(|| rule(prefilter::URL, rules::url_password))
            .or_else(|| rule(prefilter::SCHEME, rules::authorization))
            .or_else(|| rule(prefilter::IBAN, rules::iban))
            .or_else(|| rule(prefilter::PEM, rules::private_key))
            .or_else(|| rule(prefilter::FLAG, rules::user_flag))
            .or_else(|| rule(prefilter::FLAG, rules::password_flag))
            // An `@` straight after a claim follows a password or a token, not a mailbox.
            .filter(|found| found.start >= self.claimed || self.claimed < at)
            .map(|found| Claim::Found(Finding { start: found.start.max(self.claimed), ..found }))
    }

    /// Adjusts the positions after the first `bytes` of the text were dropped.
    pub(super) fn shift(&mut self, bytes: usize) {
        let row = self.table.as_mut().map(|table| &mut table.next);
        let rows = row.into_iter().chain(self.rows.as_mut().map(|rows| &mut rows.next));
        for position in
            [&mut self.next, &mut self.claimed, &mut self.followed].into_iter().chain(rows)
        {
            *position = position.saturating_sub(bytes);
        }
    }
}

/// The values that the anchor at `at` gives away further on. The walk still tries the text before them, which
/// may hold a user's address or another secret.
fn further_on(text: &ScanText, at: usize, classes: u32) -> Vec<Finding> {
    let mut found = Vec::new();
    if classes & prefilter::NAME != 0 {
        found.extend(rules::login_pair(text, at));
        rules::value_in_block(text, at, &mut found);
    }
    if classes & prefilter::KEYWORD != 0 {
        found.extend(rules::sensitive_default(text, at));
    }
    if classes & prefilter::CALL != 0 {
        found.extend(rules::call_password(text, at));
    }
    found
}
