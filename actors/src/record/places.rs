//! The places in a record that Flyball fills with ids, hashes, times and words of its own.
//!
//! A user's pattern may match those, and the entry could then not be read back, so they are not
//! scanned. A place is a whole path from the top of the record. No path leads into the settings, a
//! schema or a grant, so no name that a user chooses can switch the scan off.

use super::image::Image;

/// How the value at one place is redacted. The items of a list share its place.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// A text here is Flyball's own. A list or a table here is scanned.
    Own,
    /// The bytes of a picture, which an entry shows empty.
    Picture,
    /// The whole structure comes from a model or a provider, so its names are scanned too.
    Foreign,
    /// A table with these special fields. Every text under any other field is scanned.
    Table(&'static [(&'static str, Place)]),
}

use Place::{Foreign, Own, Picture, Table};

/// A place in which every text is scanned, at any depth.
pub(super) const SCANNED: Place = Table(&[]);

const IMAGE: Place = Table(&[("format", Own), ("digest", Own), (Image::RAW_FIELD, Picture)]);
const FINDING: Place = Table(&[("kind", Own), ("severity", Own), ("rule", Own)]);
const PROVENANCE: Place = Table(&[("category", Own), ("findings", FINDING)]);
const CLASSED: Place = Table(&[("class", Own)]);
const PART: Place = Table(&[
    ("image", IMAGE),
    ("tool_call", Table(&[("id", Own), ("arguments", Foreign)])),
    ("tool_result", Table(&[("id", Own), ("provenance", PROVENANCE)])),
    ("opaque", Table(&[("format", Own), ("data", Foreign)])),
]);
const MESSAGE: Place = Table(&[("role", Own), ("author", Own), ("parts", PART)]);
#[rustfmt::skip]
const MANIFEST: Place = Table(&[
    ("name", Own), ("version", Own), ("side_effect", Own), ("confirmation", Own), ("timeout", Own),
]);

/// The top of a record, whose fields are those of the variants of `Record`.
#[rustfmt::skip]
pub(super) const RECORD: Place = Table(&[
    ("id", Own), ("job", Own), ("key", Own), ("call", Own), ("request", Own), ("hash", Own),
    ("capture", Own), ("changes", Own), ("opened", Own), ("since", Own), ("status", Own),
    ("decision", Own), ("outcome", Own), ("rule", Own), ("format", Own), ("side_effect", Own),
    ("kind", Own), ("class", Own), ("over_budget", Own), ("side", Own), ("access", Own), ("by", Own),
    ("limit", Own), ("within", Own), ("resume_at", Own), ("traceparent", Own), ("digest", Own),
    ("date", Own), ("audience", Own), ("point", Own), ("action", Own), ("agent", Own),
    ("arguments", Foreign),
    ("attempt", Table(&[("within", Own)])),
    ("automatic", CLASSED),
    ("images", IMAGE),
    ("instructions", Table(&[("digest", Own)])),
    ("manifest", MANIFEST),
    ("memory", Table(&[("call", Own), ("tool", Own)])),
    ("message", MESSAGE),
    ("origin", Table(&[("kind", Own), ("digest", Own)])),
    ("provenance", PROVENANCE),
    ("skills", Table(&[("digest", Own)])),
    ("source_files", CLASSED),
    ("summary", MESSAGE),
    ("used", Table(&[("kind", Own), ("hash", Own), ("digest", Own)])),
    ("values", Table(&[("kind", Own)])),
]);

impl Place {
    /// The place of the field `name` of a table at this place.
    pub(super) fn field(self, name: &str) -> Self {
        let Table(fields) = self else { return SCANNED };
        fields.iter().find(|(field, _)| *field == name).map_or(SCANNED, |(_, place)| *place)
    }
}

#[cfg(test)]
mod tests {
    use flyball_policies::privacy::Redactor;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::{Place, RECORD};
    use crate::record::{Record, redact};

    const TOKEN: &str = concat!("ghp", "_Zr8Kq2Wm5Xt9Lv3Nb7Hc1Pd6Fy4Gs0Ja8Ue2");

    fn names_in(place: Place) -> Vec<&'static str> {
        let Place::Table(fields) = place else { return Vec::new() };
        fields
            .iter()
            .flat_map(|(name, inner)| names_in(*inner).into_iter().chain([*name]))
            .collect()
    }

    proptest! {
        #[test]
        fn no_name_that_a_user_chooses_keeps_a_secret_in_an_entry(
            names in prop::collection::vec(prop::sample::select(names_in(RECORD)), 1..5),
        ) {
            let chosen = names.iter().fold(Value::from(TOKEN), |inner, name| json!({ *name: inner }));
            let manifest = json!({
                "name": "a", "description": TOKEN, "side_effect": "read", "input_schema": chosen,
                "output_schema": chosen, "metadata": chosen,
            });
            for record in [
                json!({ "job_started": { "name": "a", "workspace": "/", "key": "k", "settings": chosen } }),
                json!({ "job_resumed": { "changes": [TOKEN], "settings": chosen } }),
                json!({ "tool_declared": { "manifest": manifest, "access": "read" } }),
            ] {
                let record: Record = serde_json::from_value(record).unwrap();
                let entry = redact::entry(&mut Redactor::default(), Some("j"), &record, false);
                prop_assert!(!entry.data.to_string().contains(TOKEN), "{}", entry.data);
                prop_assert!(entry.shown_record().is_ok());
                prop_assert_eq!(entry.record().unwrap(), Some(record));
            }
        }
    }
}
