//! A job's inputs: values that are given for each run, and how they reach its task and its
//! commands.

use std::sync::LazyLock;

use flyball_policies::document::{self, Fault, nearest};
use regex::{Captures, Regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;

/// Linux refuses to start a program with a variable above 128 KiB.
const MAX_VARIABLE_BYTES: usize = 100_000;

/// A value that is given for each run. `{{NAME}}` in the task stands for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Input {
    /// The input's value. A value in the job file is the default; without any, the job does not
    /// start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Whether a stranger may have written the value. It is then marked, and taints the job as a
    /// web page would.
    pub untrusted: bool,
}

fn places() -> Result<&'static Regex, Fault> {
    static PLACES: LazyLock<Result<Regex, regex::Error>> =
        LazyLock::new(|| Regex::new(r"\{\{ *([A-Za-z0-9_]+) *\}\}"));
    PLACES.as_ref().map_err(|error| Fault::new("task", error))
}

fn variable(input: &str) -> String {
    format!("INPUT_{}", input.to_uppercase())
}

impl Settings {
    pub(crate) fn give_input(&mut self, name: &str, value: String) -> Result<(), Fault> {
        let Some(input) = self.input.get_mut(name) else {
            return Err(self.no_input("input", name));
        };
        input.value = Some(value);
        Ok(())
    }

    fn no_input(&self, key: &str, name: &str) -> Fault {
        let mut fault = Fault::new(key, format!("the job has no `[input.{name}]`"));
        fault.suggestion = nearest(name, self.input.keys().map(String::as_str)).map(str::to_owned);
        fault
    }

    /// The task with its inputs in their places. `mark` is given each that is untrusted.
    ///
    /// Other text in double braces stays as it is, and so do braces in a value.
    pub(crate) fn prompt(
        &self,
        mut mark: impl FnMut(&str, &str) -> String,
    ) -> Result<String, Fault> {
        if self.input.is_empty() {
            return Ok(self.task.clone());
        }
        for (name, input) in &self.input {
            let fault = |why: &str| Err(Fault::new(format!("input.{name}"), why));
            match &input.value {
                _ if name.is_empty()
                    || !name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_')) =>
                {
                    return fault("its name must be of a-z, 0-9 and _");
                }
                None => {
                    return fault(&format!(
                        "it has no value; give one, as with `--input {name}=VALUE`"
                    ));
                }
                Some(value) if value.len() > document::MAX_BYTES => {
                    return fault("it is larger than 4 MiB");
                }
                Some(value) if value.contains('\0') => {
                    return fault("it holds a NUL character, so it is not text");
                }
                Some(value) if value.len() > MAX_VARIABLE_BYTES && self.commands_name(name) => {
                    let most = format!("a variable holds at most {MAX_VARIABLE_BYTES} bytes");
                    return fault(&format!("a command uses it, and {most}; have that read a file"));
                }
                Some(_) => {}
            }
        }
        let named = places()?.captures_iter(&self.task).map(|place| place[1].to_owned());
        let mut unknown =
            named.filter(|it| !self.input.contains_key(it)).map(|it| self.no_input("task", &it));
        if let Some(slip) = unknown.find(|fault| fault.suggestion.is_some()) {
            return Err(slip);
        }
        let mut bytes = 0;
        let filled =
            places()?.replace_all(&self.task, |place: &Captures| match self.input.get(&place[1]) {
                Some(Input { value: Some(value), untrusted }) if bytes <= document::MAX_BYTES => {
                    bytes += value.len();
                    if *untrusted { mark(&place[1], value) } else { value.clone() }
                }
                _ => place[0].to_owned(),
            });
        match bytes > document::MAX_BYTES {
            true => Err(Fault::new("task", "with its inputs it is larger than 4 MiB")),
            false => Ok(filled.into_owned()),
        }
    }

    fn commands_name(&self, input: &str) -> bool {
        let services = self.service.values().flat_map(|it| it.ready.iter().chain([&it.command]));
        let commands = self.setup_and_finish().map(|(_, _, it)| &it.command);
        let all = services.chain(commands).chain(self.until.iter().map(|it| &it.command));
        let mut words = all.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.any(|word| word == variable(input))
    }

    /// Returns a warning if the task has a placeholder for an input, and the job declares none.
    pub(crate) fn undeclared_input(&self) -> Result<Option<String>, Fault> {
        if !self.input.is_empty() || !self.task.contains("{{") {
            return Ok(None);
        }
        let place = places()?.captures(&self.task);
        Ok(place
            .map(|it| format!("{}, so `{}` stays as it is", self.no_input("task", &it[1]), &it[0])))
    }

    /// The inputs as variables, for the job's own commands. One that is too large for that is left
    /// out.
    pub(crate) fn input_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.input.iter().filter_map(|(name, input)| {
            let value = input.value.clone().filter(|value| value.len() <= MAX_VARIABLE_BYTES)?;
            Some((variable(name), value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(task: &str, inputs: &str) -> Result<String, Fault> {
        let settings: Settings =
            document::from_toml(&format!("task = '{task}'\n[input]\n{inputs}"))?;
        settings.prompt(|name, text| format!("<{name}>{text}</>"))
    }

    #[test]
    fn values_are_put_in_once_and_untrusted_ones_are_marked() {
        let inputs = "a.value = '{{b}} $1'\nb = { value = 'x', untrusted = true }";
        assert_eq!(
            prompt("{{a}}, {{ b }}, {{other}}", inputs).unwrap(),
            "{{b}} $1, <b>x</>, {{other}}"
        );
    }

    #[test]
    fn a_missing_value_and_a_slip_in_a_name_are_faults() {
        assert!(
            prompt("{{ticket}}", "ticket = {}").unwrap_err().message.contains("--input ticket=")
        );
        let slip = prompt("{{tickt}}", "ticket.value = ''").unwrap_err();
        assert_eq!(slip.suggestion.as_deref(), Some("ticket"));
    }

    #[test]
    fn a_command_is_never_given_nothing_for_an_input_that_is_too_large() {
        let large = format!("a.value = '{}'\n[[setup]]\ncommand = ", "x".repeat(100_001));
        assert!(prompt("", &format!("{large}'echo $INPUT_AB'")).is_ok());
        assert_eq!(prompt("", &format!("{large}'echo ${{INPUT_A}}'")).unwrap_err().key, "input.a");
    }

    #[test]
    fn a_task_cannot_multiply_an_input_past_the_limit() {
        let inputs = format!("a.value = '{}'", "x".repeat(1 << 20));
        assert!(prompt(&"{{a}}".repeat(100_000), &inputs).unwrap_err().message.contains("4 MiB"));
    }
}
