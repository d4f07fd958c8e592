//! Which of a job's keys hold when another agent takes the place of Flyball's loop.

use std::mem::take;

use flyball_policies::document::Fault;

use super::turns::require;
use super::{HookPoint, Settings};

impl Settings {
    /// Whether the job only serves a gateway, to an agent that runs outside its sandbox.
    pub(crate) fn is_gateway(&self) -> bool {
        self.exec.as_ref().is_some_and(|it| it.command.is_empty())
    }

    /// Refuses the guards that could not be kept for another agent, and leaves out what it would not use. Returns
    /// a warning for each of those.
    pub(crate) fn suit_other_agent(&mut self) -> Result<Vec<String>, Fault> {
        if self.exec.is_none() {
            return Ok(Vec::new());
        }
        let why = "another agent's answer cannot be held to it; check its result with `until`";
        require(self.output.schema.is_none(), "output.schema", why)?;
        for (at, hook) in self.hook.iter().enumerate() {
            let is_of_calls = |it: &_| matches!(it, HookPoint::BeforeCall | HookPoint::AfterCall);
            let why = "another agent has hooks only at `before_call` and `after_call`";
            require(hook.on.iter().all(is_of_calls), &format!("hook[{at}].on"), why)?;
        }
        // The agent's shell and file tools are judged as the built-in ones.
        (self.builtin_tools, self.builtin_prompt, self.project_instructions) = (true, false, false);
        let is_outside = self.is_gateway();
        let left_out = [
            ("system", clear(&mut self.system)),
            ("skills", clear(&mut self.skills)),
            ("history", clear(&mut self.history)),
            ("auto_chat", clear(&mut self.auto_chat)),
            ("agent", clear(&mut self.agent)),
            ("external", clear(&mut self.external)),
            ("ask_user", clear(&mut self.ask_user)),
            ("mcp", clear(&mut self.mcp)),
            ("mcp_config", clear(&mut self.mcp_config)),
            ("plugins", clear(&mut self.plugins)),
            ("web_search", clear(&mut self.web_search)),
            ("until", is_outside && clear(&mut self.until)),
            ("setup", is_outside && clear(&mut self.setup)),
            ("finish", is_outside && clear(&mut self.finish)),
            ("service", is_outside && clear(&mut self.service)),
            ("fresh", is_outside && clear(&mut self.fresh)),
        ];
        let why = if is_outside { "only serves a gateway" } else { "runs another agent" };
        let set = left_out.into_iter().filter(|(_, was_set)| *was_set);
        Ok(set.map(|(key, _)| format!("`{key}` is left out, since this job {why}")).collect())
    }
}

/// Empties `value`, and returns whether it was set.
fn clear<T: Default + PartialEq>(value: &mut T) -> bool {
    take(value) != T::default()
}
