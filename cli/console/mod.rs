//! The console's files, built into the program. They are served as they are written.

use flyball::service::Asset;

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($kind:expr, $file:literal) => {
        Asset { path: concat!("/", $file), kind: $kind, body: include_bytes!($file) }
    };
}

pub(crate) const ASSETS: &[Asset] = &[
    Asset { path: "/", ..asset!("text/html; charset=utf-8", "index.html") },
    asset!("image/svg+xml", "icon.svg"),
    asset!("text/css; charset=utf-8", "base.css"),
    asset!("text/css; charset=utf-8", "pages.css"),
    asset!(SCRIPT, "app.js"),
    asset!(SCRIPT, "api.js"),
    asset!(SCRIPT, "dom.js"),
    asset!(SCRIPT, "words.js"),
    asset!(SCRIPT, "call.js"),
    asset!(SCRIPT, "chart.js"),
    asset!(SCRIPT, "going-on.js"),
    asset!(SCRIPT, "pointer.js"),
    asset!(SCRIPT, "requests.js"),
    asset!(SCRIPT, "review.js"),
    asset!(SCRIPT, "rows.js"),
    asset!(SCRIPT, "timeline.js"),
    asset!(SCRIPT, "pages/approvals.js"),
    asset!(SCRIPT, "pages/audit.js"),
    asset!(SCRIPT, "pages/job.js"),
    asset!(SCRIPT, "pages/jobs.js"),
    asset!(SCRIPT, "pages/schedules.js"),
    asset!(SCRIPT, "pages/sign-in.js"),
    asset!(SCRIPT, "pages/spending.js"),
    asset!(SCRIPT, "pages/start.js"),
];
