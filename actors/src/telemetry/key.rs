//! The keys of attributes and labels.

pub const OPERATION: &str = "gen_ai.operation.name";
pub const PROVIDER: &str = "gen_ai.provider.name";
pub const AGENT: &str = "gen_ai.agent.name";
pub const JOB: &str = "gen_ai.conversation.id";
pub const MODEL: &str = "gen_ai.request.model";
pub const STREAM: &str = "gen_ai.request.stream";
pub const MAX_TOKENS: &str = "gen_ai.request.max_tokens";
pub const TEMPERATURE: &str = "gen_ai.request.temperature";
pub const TOP_P: &str = "gen_ai.request.top_p";
pub const RESPONSE_ID: &str = "gen_ai.response.id";
pub const RESPONSE_MODEL: &str = "gen_ai.response.model";
pub const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
pub const FIRST_CHUNK: &str = "gen_ai.response.time_to_first_chunk";
pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
pub const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_creation.input_tokens";
pub const TOKEN_TYPE: &str = "gen_ai.token.type";
pub const TOOL: &str = "gen_ai.tool.name";
pub const TOOL_TYPE: &str = "gen_ai.tool.type";
pub const TOOL_CALL_ID: &str = "gen_ai.tool.call.id";

// Content, which is left out unless the user asks for it.
pub const SYSTEM_INSTRUCTIONS: &str = "gen_ai.system_instructions";
pub const INPUT_MESSAGES: &str = "gen_ai.input.messages";
pub const OUTPUT_MESSAGES: &str = "gen_ai.output.messages";
pub const TOOL_ARGUMENTS: &str = "gen_ai.tool.call.arguments";
pub const TOOL_RESULT: &str = "gen_ai.tool.call.result";
// The names of OpenInference, which Phoenix and Langfuse show in their lists.
pub const INPUT_VALUE: &str = "input.value";
pub const OUTPUT_VALUE: &str = "output.value";
pub const USER: &str = "user.id";

pub const ERROR_TYPE: &str = "error.type";
pub const HTTP_STATUS: &str = "http.response.status_code";
pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";
pub const SERVICE_NAME: &str = "service.name";
pub const SERVICE_INSTANCE: &str = "service.instance.id";

pub const STATUS: &str = "flyball.status";
pub const REASON: &str = "flyball.reason";
pub const RESUMED: &str = "flyball.resumed";
pub const CALL: &str = "flyball.call";
pub const VERDICT: &str = "flyball.verdict";
pub const RULE: &str = "flyball.rule";
pub const SCOPE: &str = "flyball.scope";
pub const APPROVAL: &str = "flyball.approval";
pub const OUTCOME: &str = "flyball.outcome";
pub const WINDOW: &str = "flyball.window";
pub const WAIT_MS: &str = "flyball.wait_ms";
pub const ATTEMPT: &str = "flyball.attempt";
pub const COST: &str = "flyball.cost_usd";
pub const KIND: &str = "flyball.kind";
pub const COUNT: &str = "flyball.count";
pub const ACTOR: &str = "flyball.actor";
pub const SIGNAL: &str = "flyball.signal";
