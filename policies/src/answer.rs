//! Checks whether a job's answer has the shape that the job asks for.

use jsonschema::Validator;
use serde_json::Value;

use crate::document::Fault;
use crate::manifest::check;

/// A test beyond the schema, since a Rust type can be stricter than the schema made from it.
pub type Stricter = fn(&str) -> Result<(), String>;

/// A JSON Schema for answers, compiled.
#[derive(Debug)]
pub struct Shape {
    schema: Validator,
    stricter: Option<Stricter>,
}

impl Shape {
    pub fn new(schema: &Value, stricter: Option<Stricter>) -> Result<Self, Fault> {
        let compiled = jsonschema::validator_for(schema);
        let schema =
            compiled.map_err(|e| Fault::new("schema", format!("not a JSON Schema: {e}")))?;
        Ok(Self { schema, stricter })
    }

    /// Returns the JSON in `answer`, or what is wrong with it. A Markdown fence around the whole answer is
    /// accepted.
    pub fn check<'a>(&self, answer: &'a str) -> Result<&'a str, String> {
        let json = unfenced(answer.trim());
        let value =
            serde_json::from_str(json).map_err(|e| format!("it is not JSON alone ({e})"))?;
        check(&self.schema, &value)?;
        self.stricter.map_or(Ok(()), |stricter| stricter(json)).map(|()| json)
    }
}

/// `text` without a Markdown fence around it.
pub fn unfenced(text: &str) -> &str {
    let inner = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inner.map_or(text, |inner| inner.strip_prefix("json").unwrap_or(inner).trim())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_is_json_that_fits_with_at_most_a_fence_around_it() {
        let schema = json!({ "properties": { "n": { "type": "integer" } }, "required": ["n"] });
        let shape = Shape::new(&schema, None).unwrap();
        for answer in [" {\"n\":1}\n", "```json\n{\"n\":1}\n```", "```\n{\"n\":1}```"] {
            assert_eq!(shape.check(answer), Ok(r#"{"n":1}"#));
        }
        for (answer, why) in
            [("Here: {\"n\":1}", "not JSON"), ("```", "not JSON"), ("{\"n\":\"1\"}", "`n`")]
        {
            assert!(shape.check(answer).unwrap_err().contains(why), "{answer}");
        }
    }

    #[test]
    fn a_schema_that_is_none_or_lies_elsewhere_is_refused() {
        for schema in [json!({ "type": "text" }), json!({ "$ref": "other.json" })] {
            assert_eq!(Shape::new(&schema, None).unwrap_err().key, "schema");
        }
    }
}
