//! What a finding can be.

use crate::named_enum;

named_enum! {
    /// The two families of findings, which are restored under different rules.
    #[non_exhaustive]
    pub enum Category { Secret = "secret", Personal = "personal" }
}

named_enum! {
    /// What was found. The name is what placeholders, job files and the audit log show.
    #[non_exhaustive]
    pub enum FindingKind {
        OpenaiKey = "openai_key",
        AnthropicKey = "anthropic_key",
        AwsKey = "aws_key",
        AwsSecret = "aws_secret",
        GithubToken = "github_token",
        GitlabToken = "gitlab_token",
        GoogleKey = "google_key",
        SlackToken = "slack_token",
        StripeKey = "stripe_key",
        HuggingfaceToken = "huggingface_token",
        NpmToken = "npm_token",
        PypiToken = "pypi_token",
        SendgridKey = "sendgrid_key",
        TwilioKey = "twilio_key",
        /// A key of another known issuer, or the value of a setting named like a key or token.
        ApiKey = "api_key",
        /// The secret part of a Slack or Discord webhook's address.
        Webhook = "webhook",
        PrivateKey = "private_key",
        Jwt = "jwt",
        BearerToken = "bearer_token",
        Password = "password",
        /// One of the exact values that the scanner was given, such as the job's own key.
        KnownSecret = "known_secret",
        /// A value or a line of a credential file that the door has learned, such as one that git tracks or once
        /// tracked.
        Credential = "credential",
        /// A match of one of the user's patterns.
        Custom = "custom",
        Email = "email",
        Phone = "phone",
        Ssn = "ssn",
        CreditCard = "credit_card",
        Iban = "iban",
        /// What a program's own detector found, or a field that a tool marks as personal.
        Personal = "personal",
    }
}

impl FindingKind {
    /// Whether this is a secret or personal data.
    pub const fn category(self) -> Category {
        match self {
            Self::Email
            | Self::Phone
            | Self::Ssn
            | Self::CreditCard
            | Self::Iban
            | Self::Personal => Category::Personal,
            _ => Category::Secret,
        }
    }
}

/// A secret or a piece of personal data, at a range of bytes that falls on character boundaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is.
    pub kind: FindingKind,
    /// Its first byte.
    pub start: usize,
    /// The byte after its last.
    pub end: usize,
}

impl Finding {
    pub(crate) const fn new(kind: FindingKind, start: usize, end: usize) -> Self {
        Self { kind, start, end }
    }

    /// The bytes of the scanned text that hold the value.
    pub const fn range(&self) -> std::ops::Range<usize> {
        self.start..self.end
    }
}
