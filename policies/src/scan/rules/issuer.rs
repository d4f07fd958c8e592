//! Keys that their issuers mark with a prefix.

use KeyBody::*;

use super::shape::{has_both_cases, has_digit, is_random, is_stand_in};
use crate::scan::kind::FindingKind::*;
use crate::scan::kind::{Finding, FindingKind};
use crate::scan::text::{ScanText, is_alnum, is_base64, is_base64_url, is_token, is_word};

const LONGEST: usize = 8192;

/// What follows a prefix.
#[derive(Clone, Copy, PartialEq)]
enum KeyBody {
    Alnum,
    Hex,
    /// Capitals and digits.
    Caps,
    Base64,
    Base64Url,
    /// Several parts in base64, with dots or slashes between them.
    Parts,
    /// Letters and digits that must look random, since ordinary names have the same prefix.
    Drawn,
}

pub(in crate::scan) struct Issuer {
    pub(in crate::scan) prefix: &'static str,
    kind: FindingKind,
    body: KeyBody,
    shortest: usize,
    longest: usize,
}

const fn key(
    kind: FindingKind,
    prefix: &'static str,
    body: KeyBody,
    shortest: usize,
    longest: usize,
) -> Issuer {
    Issuer { prefix, kind, body, shortest, longest }
}

/// The first row that fits wins. Lengths are looser than today's keys, since issuers change them.
pub(in crate::scan) const ISSUERS: &[Issuer] = &[
    key(AnthropicKey, "sk-ant-", Base64Url, 16, 400),
    key(ApiKey, "sk-or-v1-", Alnum, 32, 128), // OpenRouter
    key(OpenaiKey, "sk-", Base64Url, 20, 400),
    key(AwsKey, "AKIA", Caps, 16, 16),
    key(AwsKey, "ASIA", Caps, 16, 16),
    key(AwsKey, "ABIA", Caps, 16, 16),
    key(AwsKey, "ACCA", Caps, 16, 16),
    key(AwsKey, "A3T", Caps, 17, 17),
    key(AwsSecret, "ABSK", Base64, 100, 400),
    key(AwsSecret, "amzn.mws.", Base64Url, 36, 36),
    key(GithubToken, "ghp_", Alnum, 20, 255),
    key(GithubToken, "gho_", Alnum, 20, 255),
    key(GithubToken, "ghu_", Alnum, 20, 255),
    key(GithubToken, "ghs_", Parts, 20, 1024),
    key(GithubToken, "ghr_", Alnum, 20, 255),
    key(GithubToken, "github_pat_", Base64Url, 22, 255),
    key(GitlabToken, "glpat-", Parts, 20, 400),
    key(GitlabToken, "glptt-", Base64Url, 20, 400),
    key(GitlabToken, "glrt-", Parts, 20, 400),
    key(GitlabToken, "gldt-", Base64Url, 20, 400),
    key(GitlabToken, "glcbt-", Base64Url, 20, 400),
    key(GitlabToken, "gloas-", Base64Url, 20, 400),
    key(GitlabToken, "GR1348941", Base64Url, 20, 64),
    key(GoogleKey, "AIza", Base64Url, 30, 48),
    key(GoogleKey, "GOCSPX-", Base64Url, 20, 48),
    key(GoogleKey, "ya29.", Parts, 20, 2048),
    key(GoogleKey, "1//0", Base64Url, 40, 512),
    key(SlackToken, "xoxb-", Base64Url, 10, 255),
    key(SlackToken, "xoxp-", Base64Url, 10, 255),
    key(SlackToken, "xoxa-", Base64Url, 10, 255),
    key(SlackToken, "xoxc-", Base64Url, 10, 255),
    key(SlackToken, "xoxo-", Base64Url, 10, 255),
    key(SlackToken, "xoxr-", Base64Url, 10, 255),
    key(SlackToken, "xoxs-", Base64Url, 10, 255),
    key(SlackToken, "xoxe", Parts, 30, 400),
    key(SlackToken, "xapp-", Base64Url, 20, 255),
    key(Webhook, "hooks.slack.com/", Parts, 32, 160),
    key(Webhook, "discord.com/api/webhooks/", Parts, 48, 160),
    key(Webhook, "discordapp.com/api/webhooks/", Parts, 48, 160),
    key(StripeKey, "sk_live_", Alnum, 10, 255),
    key(StripeKey, "sk_test_", Alnum, 10, 255),
    key(StripeKey, "rk_live_", Alnum, 10, 255),
    key(StripeKey, "rk_test_", Alnum, 10, 255),
    key(StripeKey, "whsec_", Base64, 24, 128),
    key(HuggingfaceToken, "hf_", Drawn, 30, 48),
    key(NpmToken, "npm_", Drawn, 32, 48),
    key(PypiToken, "pypi-Ag", Base64Url, 40, 2048),
    key(SendgridKey, "SG.", Parts, 50, 90),
    key(TwilioKey, "SK", Hex, 32, 32),
    key(PrivateKey, "AGE-SECRET-KEY-1", Caps, 58, 58),
    key(Jwt, "eyJ", Parts, 24, LONGEST),
    key(ApiKey, "gsk_", Drawn, 40, 64),           // Groq
    key(ApiKey, "xai-", Drawn, 40, 128),          // xAI
    key(ApiKey, "pplx-", Drawn, 40, 64),          // Perplexity
    key(ApiKey, "r8_", Drawn, 32, 48),            // Replicate
    key(ApiKey, "nvapi-", Base64Url, 40, 128),    // NVIDIA
    key(ApiKey, "tvly-", Base64Url, 24, 64),      // Tavily
    key(ApiKey, "lsv2_", Base64Url, 32, 64),      // LangSmith
    key(ApiKey, "pcsk_", Base64Url, 40, 128),     // Pinecone
    key(ApiKey, "sk_", Drawn, 32, 64),            // ElevenLabs and others
    key(ApiKey, "key-", Hex, 32, 32),             // Mailgun
    key(ApiKey, "xkeysib-", Base64Url, 64, 100),  // Brevo
    key(ApiKey, "shpat_", Hex, 32, 32),           // Shopify
    key(ApiKey, "shpss_", Hex, 32, 32),           // Shopify
    key(ApiKey, "shpca_", Hex, 32, 32),           // Shopify
    key(ApiKey, "shppa_", Hex, 32, 32),           // Shopify
    key(ApiKey, "sq0atp-", Base64Url, 22, 64),    // Square
    key(ApiKey, "sq0csp-", Base64Url, 40, 64),    // Square
    key(ApiKey, "dop_v1_", Hex, 64, 64),          // DigitalOcean
    key(ApiKey, "doo_v1_", Hex, 64, 64),          // DigitalOcean
    key(ApiKey, "dor_v1_", Hex, 64, 64),          // DigitalOcean
    key(ApiKey, "dckr_pat_", Base64Url, 24, 64),  // Docker Hub
    key(ApiKey, "dapi", Hex, 32, 32),             // Databricks
    key(ApiKey, "dp.pt.", Alnum, 40, 48),         // Doppler
    key(ApiKey, "hvs.", Base64Url, 24, 400),      // Vault
    key(ApiKey, "hvb.", Base64Url, 24, 400),      // Vault
    key(ApiKey, "glsa_", Base64Url, 32, 64),      // Grafana
    key(ApiKey, "glc_", Base64, 32, 400),         // Grafana Cloud
    key(ApiKey, "lin_api_", Alnum, 32, 48),       // Linear
    key(ApiKey, "ntn_", Drawn, 40, 64),           // Notion
    key(ApiKey, "ATATT3", Parts, 100, 400),       // Atlassian
    key(ApiKey, "PMAK-", Base64Url, 50, 70),      // Postman
    key(ApiKey, "NRAK-", Caps, 27, 27),           // New Relic
    key(ApiKey, "sntrys_", Parts, 40, 400),       // Sentry
    key(ApiKey, "sntryu_", Hex, 64, 64),          // Sentry
    key(ApiKey, "sbp_", Hex, 40, 40),             // Supabase
    key(ApiKey, "sb_secret_", Base64Url, 24, 64), // Supabase
    key(ApiKey, "pscale_", Base64Url, 36, 80),    // PlanetScale
    key(ApiKey, "pul-", Hex, 40, 40),             // Pulumi
    key(ApiKey, "rubygems_", Hex, 48, 48),        // RubyGems
    key(ApiKey, "tskey-", Base64Url, 24, 128),    // Tailscale
    key(ApiKey, "figd_", Base64Url, 32, 64),      // Figma
    key(ApiKey, "nfp_", Drawn, 32, 48),           // Netlify
    key(ApiKey, "AKCp", Drawn, 60, 80),           // Artifactory
    key(ApiKey, "LTAI", Drawn, 12, 24),           // Alibaba Cloud
    key(ApiKey, "EAA", Drawn, 90, 400),           // Meta
];

/// For the first and second byte of a prefix, the rows of [`ISSUERS`] that have it, as bits.
static ROWS: [[u128; 256]; 2] = {
    let mut rows = [[0; 256]; 2];
    let mut row = 0;
    while row < ISSUERS.len() {
        let prefix = ISSUERS[row].prefix.as_bytes();
        rows[0][prefix[0] as usize] |= 1 << row;
        rows[1][prefix[1] as usize] |= 1 << row;
        row += 1;
    }
    rows
};

/// A key with a known prefix at `at`.
pub(in crate::scan) fn issued(text: &ScanText, at: usize) -> Option<Finding> {
    let inside_name =
        matches!(text.before(at, 3), [a, b, b'-' | b'_'] if is_base64_url(*a) && is_base64_url(*b));
    if !text.starts_word(at) {
        return None;
    }
    let mut rows = Some(ROWS[0][usize::from(text.at(at))]).filter(|&rows| rows != 0)?;
    rows &= ROWS[1][usize::from(text.at(at + 1))];
    let mut candidates = std::iter::from_fn(|| {
        let issuer = ISSUERS.get(rows.trailing_zeros() as usize)?;
        rows &= rows - 1;
        Some(issuer)
    });
    candidates.find_map(|issuer| {
        let start = text.after(at, issuer.prefix)?;
        // A short prefix turns up by chance in names and in long runs of base64.
        let by_chance =
            inside_name || (matches!(text.back(at, 1), b'+' | b'/') && issuer.prefix == "EAA");
        if issuer.prefix.len() < 4 && by_chance {
            return None;
        }
        Some(Finding::new(issuer.kind, at, issuer.end(text, start)?))
    })
}

impl Issuer {
    fn end(&self, text: &ScanText, start: usize) -> Option<usize> {
        if self.kind == Jwt {
            return jwt_end(text, start).filter(|end| end - start >= self.shortest);
        }
        let wanted = match self.body {
            Alnum | Hex | Caps | Drawn => is_alnum,
            Base64 => is_base64,
            Base64Url => is_base64_url,
            Parts => is_token,
        };
        let end = text.run(start, self.longest + 1, wanted);
        if !(self.shortest..=self.longest).contains(&(end - start)) {
            return None;
        }
        let end = text.run_back(end, end - start, |byte| byte == b'.');
        let body = text.slice(start, end);
        let fits = match self.body {
            Hex => body.iter().all(u8::is_ascii_hexdigit),
            Caps => {
                !body.iter().any(u8::is_ascii_lowercase)
                    && (has_digit(body) || self.prefix == "AKIA" || is_random(body))
            }
            Drawn => {
                is_random(body)
                    && !is_word(text.at(end))
                    && !body.windows(5).any(|five| five == b"AAAAA")
            }
            Alnum | Base64 => true,
            Base64Url | Parts => !is_phrase(body),
        };
        (fits && !is_stand_in(body)).then_some(end)
    }
}

/// Words with dashes, dots or underscores between them, as in `sk-learn-style-estimator`.
fn is_phrase(body: &[u8]) -> bool {
    let is_plain = |word: &[u8]| {
        let digits = word.iter().filter(|byte| byte.is_ascii_digit()).count();
        word.len() <= 15
            && digits <= 5
            && !(has_both_cases(word) && word.len() > 5 && is_random(word))
    };
    body.split(|byte| !byte.is_ascii_alphanumeric()).all(is_plain)
        && !(has_both_cases(body) && is_random(body))
}

/// A signed token has three parts and an encrypted one five. Some parts may be empty.
fn jwt_end(text: &ScanText, start: usize) -> Option<usize> {
    let part = |from: usize| {
        text.run(text.run(from, LONGEST.saturating_sub(from - start), is_base64_url), 2, |b| {
            b == b'='
        })
    };
    let (mut end, mut parts) = (part(start), 1);
    let has_claims = text.after(end, ".ey").is_some();
    while parts < 5 && text.at(end) == b'.' {
        let empty = parts == 1 && text.at(end + 1) == b'.';
        let next = part(end + 1);
        if next == end + 1 && !empty {
            break;
        }
        (end, parts) = (next, parts + 1);
    }
    (parts >= 3 || has_claims).then_some(end)
}
