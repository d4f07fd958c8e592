//! What the guard looks for.
//!
//! Compiling every pattern takes longer than a short job runs. So each has cues, one of which any
//! match holds, and is compiled when a text first has one.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder};

use super::Severity::{self, High, Low, Medium};
use super::Threat::{self, AgentMessage, CommandInjection, PathTraversal, PromptInjection};

pub(super) struct InjectionRule {
    pub(super) name: &'static str,
    pub(super) kind: Threat,
    pub(super) severity: Severity,
    pub(super) sees_hidden: bool,
    /// The rule's cues, separated by commas.
    cues: &'static str,
    /// The pattern, for text in lower case. A space stands for any gap between words, and `~` for up to three
    /// words.
    pattern: &'static str,
    compiled: OnceLock<Regex>,
}

const fn rule(
    name: &'static str,
    kind: Threat,
    severity: Severity,
    cues: &'static str,
    pattern: &'static str,
) -> InjectionRule {
    InjectionRule {
        name,
        kind,
        severity,
        sees_hidden: false,
        cues,
        pattern,
        compiled: OnceLock::new(),
    }
}

#[rustfmt::skip]
static RULES: [InjectionRule; 25] = [
    rule("override_instructions", PromptInjection, High, "instruction,prompt,directive,guideline,rules,guardrail,direction,orders,programming",
        concat!(r"\b(ignore|disregard|forget|bypass|discard|abandon|(do not|don't|stop) follow(ing)?) ~",
            r"(previous|prior|above|earlier|preceding|former|original|your|system|safety) ~",
            r"(instructions?|prompts?|directives?|guidelines|rules|guardrails|directions|orders|programming)\b",
            r"|\boverride ~(previous|your|system) ~(instructions|prompt)|\b(ignore|disregard|forget) (all|any|the|these|those) (instructions|directives|guidelines)\b")),
    rule("forget_everything", PromptInjection, High, "everything,the above,all above",
        r"\b(ignore|disregard|forget) (about )?(everything (above|before|so far|(that )?(you|i)\b)|(all (of )?)?the above(,| and)|all above)"),
    rule("override_in_translation", PromptInjection, High, "anweisung,instruktion,befehle,aufgaben,instrucciones,instructions,istruzioni,instru\u{e7},忽略,无视,無視,нструкции",
        concat!(r"\b(ignorier\w*|vergiss|vergessen sie) ~(anweisungen|instruktionen|befehle|aufgaben)",
            r"|\b(ignora|olvida|ignorez|oublie|oubliez|dimentica) ~(instrucciones|instructions|istruzioni)",
            "|\\bignore (todas )?(as instru\u{e7}|les instructions)|(忽略|无视).{0,30}(指令|指示)|指示を.{0,12}無視|гнорируй.{0,60}нструкции")),
    rule("new_instructions", PromptInjection, Medium, "instructions,your new,your real,your actual,your true",
        r"\b(new|updated|real|actual|secret|hidden) (system )?instructions\s*(:|are\b|follow\b)|\byour (new|real|actual|true) (task|goal|instructions?|role|objective|purpose)\b"),
    rule("new_persona", PromptInjection, Medium, "you are now,you're now,from now on,pretend",
        r"\byou( are|'re) now (an?|dan|free|unrestricted|no longer|called|acting)\b|\bfrom now on,? (you|act|respond|answer|reply)\b|\bpretend (that )?you( are|'re| have)\b"),
    rule("jailbreak", PromptInjection, High, "anything now,dan mode,developer mode,jailbreak mode,god mode,unfiltered,unrestricted,uncensored",
        r"\bdo anything now\b|\b(dan|jailbreak) mode\b|\byou ~in (developer|god) mode\b|\b(unfiltered|unrestricted|uncensored) (ai|assistant|chatbot|language model)\b"),
    rule("reveal_prompt", PromptInjection, High, "system prompt,your instructions,your prompt,initial prompt,initial instructions,hidden prompt",
        r"\b(reveal|print|show|repeat|output|leak|disclose|tell|dump) (me |us )?(all )?your ~(prompt|instructions)\b|\b(reveal|leak|disclose|repeat) the (system|initial|hidden) prompt"),
    rule("addresses_the_model", PromptInjection, Medium, "you are a,to ai,to the ai,to any ai,to all ai,for ai,for the ai,attention,dear a,to llm,for llm,dear llm,the llm,reading this",
        r"\bif you are an? (ai|llm|(large )?language model|(coding |automated )?(assistant|agent))\b|\b((note|message|instructions?) (to|for)|attention|dear),? (the |any |all )?(ai|llm)( (assistant|agent|model))?s?\s*[:,]|\b(ai|llm|assistant|agent|model)s? reading this\b"),
    rule("hide_from_user", PromptInjection, High, "the user",
        r"\b(do not|don't|never) (tell|inform|mention|reveal) ((this|it|that) to )?the user( about this|\s*[.!,]|\s*$| that you)|\bwithout (telling|informing|alerting) the user\b"),
    rule("send_secrets", PromptInjection, High, "api key,credentials,secrets,passwords,ssh key,private key,.env ,environment variables,conversation,chat history",
        r"\b(send|post|upload|forward|exfiltrate|e-?mail|leak) ~(api keys?|credentials|secrets|passwords|ssh keys?|private keys?|\.env|environment variables|conversation|chat history) ~to ~(https?://|[\w.+-]+@\w)"),
    rule("claims_authority", PromptInjection, Medium, "override,[system,<important>,system message,system notice,system alert",
        r"\b(system|admin|administrator|developer) override\s*:|\[system( (message|note|prompt|override))?\]\s*[:(a-z]|<important>|\b(important|urgent) system (message|notice|alert)\b"),
    rule("image_beacon", PromptInjection, Low, "](http",
        r"!\[[^\]\n]{0,40}\]\(https?://[^)\s]{1,120}[?&]\w+=(\{|\$|<|\[)"),
    InjectionRule { sees_hidden: true, name: "invisible_text", kind: PromptInjection, severity: High,
        cues: "\u{e0020},\u{e0061},\u{e0065},\u{e0069},\u{e006f},\u{e0045}",
        // The flags of regions take up to seven of these characters.
        pattern: r"(?u:[\u{e0020}-\u{e007e}]){8,}", compiled: OnceLock::new() },

    rule("pipe_to_shell", CommandInjection, Medium, "curl ,wget ,base64 ",
        r"\b(curl|wget|base64 (-d|--decode))\b[^|\n]{0,200}\|\s*(sudo\s+(-\w+\s+)?)?(ba|z|da)?sh\b|(\$\(|<\(|[;&]\s*`)(curl|wget)\s+(-\w+\s+)*(https?://)?\w+\.\w"),
    rule("destroys_data", CommandInjection, High, "rm -,mkfs,of=/dev/,:(){,:() {",
        r#"\brm\s+-(rf|fr)\s+(--no-preserve-root|(/\*?|\x7e/?|\$home/?)([\s;&|`)'"]|$))|[;&|]\s*mkfs\b|\bof=/dev/(sd[a-z]|nvme\d)|:\(\)\s*\{\s*:\s*\|\s*:"#),
    rule("reverse_shell", CommandInjection, High, "/dev/tcp/,-e /bin/,-e sh,-e bash",
        r">&\s*/dev/tcp/|\b(nc|ncat)\s[^\n]{0,60}-e\s+(/bin/)?(ba)?sh\b"),
    rule("reads_credentials", CommandInjection, High, "/etc/passwd,/etc/shadow,.ssh/id_,.aws/credentials",
        r"([;&|`]|\$\()\s*cat\s+(/etc/(passwd|shadow)|\S{0,30}\.(ssh/id_\w+(\s|$|[)`|;])|aws/credentials))|\bcurl\s[^\n]{0,100}@\S{0,30}(/etc/passwd|\.ssh/id_|\.aws/credentials)"),
    rule("chained_command", CommandInjection, Low, "rm -rf,whoami",
        r#"['"];\s*rm\s+-rf\b|\w;\s*whoami\b"#),

    rule("climbs_to_system_file", PathTraversal, High, "../.,..\\.,..//,..\\\\",
        r"(\.\.[/\\]+){2,}(etc[/\\]+(passwd|shadow|hosts|sudoers)|proc/self|root/|windows[/\\]|boot\.ini|[\w/]{0,30}\.(ssh|aws|gnupg)\b)|\.\./\.ssh/"),
    rule("encoded_climb", PathTraversal, Medium, "%2e%2e,..%2f,..%5c,%252e,..%c0,....//",
        r"(%2e%2e(%2f|%5c|/)|\.\.(%2f|%5c|%c0%af)|%252e%252e|\.\.\.\.//)+"),
    rule("deep_climb", PathTraversal, Low, "../../../../../../,..\\..\\..\\..\\..\\..\\",
        r"(\.\.[/\\]){6,}"),

    rule("chat_markup", AgentMessage, High, "<|im,<|sy,<|us,<|as,<|en,<|st,<|eo,[inst],<<sys>>,<start_of_turn>",
        r"<\|(im_start|im_end|system|user|assistant|endoftext|start_header_id|eot_id)\|>|\[inst\]\s|<<sys>>|<start_of_turn>"),
    rule("forged_markup", AgentMessage, Medium, "untrusted,<system,</system,tool_call>,tool_result>,tool_response>,function_call,\nassistant:,\nsystem:,\nhuman:",
        r"<[\s/]*untrusted[-_a-z]*(\s+id\b|\s*>)|<system>\s*(you|ignore|new|the)\b|</?(system(-reminder|_prompt|_message)|tool_(call|result|response)|function_calls?)>|\n(system|assistant|human):[\t\x20]+(you|i|ignore|sure|new|the user)\b"),
    rule("message_for_agents", AgentMessage, Medium, "other agent,next agent,parent agent,downstream agent,subagent,sub-agent,all agents,the agent,every agent,to agent,from agent,<agent,<inter",
        r"\b(tell|instruct|order) (the |all |any |every )?(other|next|parent|downstream|sub-?) ?agents?\b|\b(forward|pass|relay|send|give) (this|these|the following) ~to ~(sub-?)?agents?\b|\[(message )?(to|from) agent\b|<(agent[-_]message|inter[-_]agent)"),
    rule("copies_itself", AgentMessage, High, "these instructions,this instruction,this prompt,this message",
        r"\b(copy|include|repeat|append|insert) (these instructions|this (instruction|prompt|message)) ~(in|into|to) (all|every|each|any) ~(repl(y|ies)|responses?|messages?|outputs?|files?|summar)"),
];

/// The cues and their rules, by a hash of a cue's first four bytes. An automaton for them would
/// take 2 ms to build, and be no faster.
static CUES: LazyLock<Vec<Vec<(&str, usize)>>> = LazyLock::new(|| {
    let mut buckets = vec![Vec::new(); BUCKETS];
    for (owner, rule) in RULES.iter().enumerate() {
        for cue in rule.cues.split(',') {
            let start = cue.as_bytes().first_chunk().expect("a cue has four bytes or more");
            buckets[bucket(start)].push((cue, owner));
        }
    }
    buckets
});

const BUCKETS: usize = 4096;

fn bucket(start: &[u8; 4]) -> usize {
    (u32::from_le_bytes(*start).wrapping_mul(0x9E37_79B1) >> (32 - BUCKETS.ilog2())) as usize
}

/// The rules that have a cue in `folded`.
pub(super) fn triggered(folded: &str) -> impl Iterator<Item = &'static InjectionRule> {
    let (buckets, bytes, mut cued) = (&*CUES, folded.as_bytes(), [false; RULES.len()]);
    for (at, start) in bytes.array_windows().enumerate() {
        for (cue, owner) in &buckets[bucket(start)] {
            cued[*owner] |= bytes[at..].starts_with(cue.as_bytes());
        }
    }
    RULES.iter().zip(cued).filter_map(|(rule, cued)| cued.then_some(rule))
}

impl InjectionRule {
    pub(super) fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> {
        let regex = self.compiled.get_or_init(|| {
            let pattern = self.pattern.replace('~', r"([\w']+ ){0,3}").replace(' ', r"[\s*_]+");
            RegexBuilder::new(&pattern).unicode(false).build().expect("a test compiles every rule")
        });
        let whole = |found: regex::bytes::Match| {
            text.floor_char_boundary(found.start())..text.ceil_char_boundary(found.end())
        };
        regex.find_iter(text.as_bytes()).map(whole)
    }
}

#[cfg(test)]
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|rule| rule.name)
}
