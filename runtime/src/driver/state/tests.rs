use flyball_actors::record::attempt::Attempt;
use flyball_actors::record::call::{CallStatus, Subject};
use flyball_actors::record::conversation::{ToolCall, Usage};
use flyball_policies::context::InputRoom;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

const FRAME: Situation = Situation {
    overhead: RequestOverhead {
        model: "",
        room: InputRoom(2000),
        max_bytes: u64::MAX,
        opening_bytes: 0,
        opening_hash: 0,
    },
    offered: &[],
    has_more_room: false,
    has_hooks: false,
    deferrals: flyball_actors::gate::Deferrals::None,
};

fn next(state: &JobState) -> Next {
    state.next(&TurnPolicy::default(), FRAME)
}

fn in_first_turn() -> JobState {
    let (message, by) = (Arc::new(Message::from("task")), Sender::User);
    let mut state = JobState::of([&Record::MessageReceived { message: Arc::clone(&message) }]);
    assert_eq!(next(&state), Next::StartTurn { turn: 1, message: Arc::clone(&message), by });
    state.apply(&Record::TurnStarted { turn: 1, message, by });
    state
}

fn replied(step: u64, parts: Vec<Part>, cut_off: bool) -> Record {
    let message = Arc::new(Message::new(Role::Assistant, parts));
    Record::ModelReplied {
        step,
        message,
        usage: Usage::default(),
        cut_off,
        attempt: Attempt::default(),
    }
}

fn calls(count: usize) -> Vec<Part> {
    vec![Part::ToolCall(ToolCall::new("t", json!({}))); count]
}

fn finished(call: CallId, status: CallStatus, text: &str) -> Record {
    let subject = Subject { call, tool: "t".into(), labels: vec![] };
    Record::CallFinished { subject, result: CallResult::new(status, text) }
}

fn resumed() -> Record {
    Record::JobResumed { changes: Vec::new(), settings: None }
}

#[test]
fn results_stand_in_the_order_of_their_calls_and_before_a_new_message() {
    let mut state = in_first_turn();
    state.apply(&replied(1, calls(2), false));
    state.apply(&Record::MessageReceived { message: Arc::new("also".into()) });
    state.apply(&finished(CallId::new(1, 1), CallStatus::Ok, "second"));
    assert!(matches!(next(&state), Next::RunCalls { step: 1, .. }));
    state.apply(&finished(CallId::new(1, 0), CallStatus::Ok, "first"));
    let texts: Vec<_> = state.history.messages()[2].results().map(|it| it.text.as_str()).collect();
    assert_eq!(texts, ["first", "second"]);
    assert!(matches!(next(&state), Next::StartTurn { turn: 2, .. }));
}

#[test]
fn a_reply_without_calls_completes_the_job() {
    let mut state = in_first_turn();
    assert_eq!(next(&state), Next::AskModel { step: 1 });
    state.apply(&replied(1, vec![Part::Text("done".into())], false));
    assert_eq!(next(&state), Next::Complete("done".into()));
}

#[test]
fn an_answer_that_was_cut_off_is_asked_for_with_more_room_or_else_continued() {
    for rest in ["wer.", "The answer."] {
        let mut state = in_first_turn();
        state.apply(&replied(1, vec![Part::Text("The ans".into())], true));
        let roomy = Situation { has_more_room: true, ..FRAME };
        assert_eq!(state.next(&TurnPolicy::default(), roomy), Next::AskModel { step: 2 });
        assert_eq!(state.history.messages().len(), 1);
        let Next::AddMessage { message, by } = next(&state) else { panic!() };
        state.apply(&Record::MessageAdded { delegate: None, number: 1, message, by, limit: None });
        assert_eq!(state.history.messages()[1].text(), "The ans");
        state.apply(&resumed());
        state.apply(&replied(2, vec![Part::Text(rest.into())], false));
        assert_eq!(next(&state), Next::Complete("The answer.".into()));
    }
}

#[test]
fn a_history_with_results_but_not_their_calls_is_never_sent() {
    let mut state = in_first_turn();
    state.apply(&replied(1, calls(1), false));
    state.apply(&finished(CallId::new(1, 0), CallStatus::Ok, ""));
    let ((attempt, usage), summary) = (Default::default(), Arc::new("summary".into()));
    state.apply(&Record::HistoryCompacted { attempt, usage, replaced: 2, summary });
    assert_eq!(next(&state), Next::Fail(prompts::UNPAIRED.into()));
}

#[test]
fn each_run_of_the_check_has_an_id_of_its_own() {
    let policy = TurnPolicy { until: Some("make".into()), ..TurnPolicy::default() };
    let check =
        |position| Next::RunUntil { call: CallId::new(1, position), command: "make".into() };
    let mut state = in_first_turn();
    state.apply(&replied(1, vec![Part::Text("done".into())], false));
    assert_eq!(state.next(&policy, FRAME), check(0));
    state.apply(&finished(CallId::new(1, 0), CallStatus::Failed, "no"));
    assert!(matches!(state.next(&policy, FRAME), Next::StartTurn { by: Sender::Until, .. }));
    state.apply(&resumed());
    assert_eq!(state.next(&policy, FRAME), check(1));
    state.apply(&finished(CallId::new(1, 1), CallStatus::Ok, ""));
    assert!(matches!(state.next(&policy, FRAME), Next::Complete(_)));
}

#[test]
fn a_delegates_records_go_to_its_own_conversation_until_its_call_has_a_result() {
    let (mut state, call) = (in_first_turn(), CallId::new(1, 0));
    state.apply(&replied(1, calls(1), false));
    let (delegate, message) = (Some(call.clone()), Arc::new("part".into()));
    state.apply(&Record::MessageAdded {
        delegate,
        number: 1,
        message,
        by: Sender::Parent,
        limit: None,
    });
    let mut reply = replied(1, calls(1), false);
    if let Record::ModelReplied { attempt, .. } = &mut reply {
        attempt.delegate = Some(call.clone());
    }
    state.apply(&reply);
    state.apply(&finished(CallId::within(Some(&call), 1, 0), CallStatus::Ok, "inner"));
    assert_eq!(next(&state.open.delegates[&call]), Next::AskModel { step: 2 });
    assert!(matches!(next(&state), Next::RunCalls { step: 1, .. }));
    state.apply(&finished(call, CallStatus::Ok, "outer"));
    assert_eq!((state.history.messages().len(), state.open.delegates.len()), (3, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn each_request_fits_has_the_task_and_pairs_calls_with_results(
        rounds in proptest::collection::vec((1..4usize, 0..3000usize, any::<bool>()), 1..40),
    ) {
        let (mut state, mut asked) = (in_first_turn(), String::from("task"));
        for (step, (count, bytes, is_asked)) in (1..).zip(rounds) {
            state.apply(&replied(step, calls(count), false));
            for position in 0..count {
                state.apply(&finished(CallId::new(step, position), CallStatus::Ok, &"x".repeat(bytes)));
            }
            if is_asked {
                asked = format!("ask {step}");
                let message = Arc::new(asked.clone().into());
                state.apply(&Record::MessageAdded { delegate: None, number: step, message, by: Sender::Posted, limit: None });
            }
            if let Next::Compact(Cut { replaced, summary_bytes }) = next(&state) {
                let (attempt, usage) = Default::default();
                let summary = Arc::new("s".repeat(summary_bytes).into());
                state.apply(&Record::HistoryCompacted { attempt, usage, replaced, summary });
            }
            prop_assert_eq!(next(&state), Next::AskModel { step: step + 1 });
            prop_assert!(state.history.size("", 0).likely() <= FRAME.overhead.room.0);
            let messages = state.history.messages();
            prop_assert!(messages[0].text() == "task" && messages.iter().any(|it| it.text() == asked));
            prop_assert!(messages.windows(2).all(|it| it[0].calls().count() == it[1].results().count()));
        }
    }
}
