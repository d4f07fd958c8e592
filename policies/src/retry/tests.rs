use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const NOW: Duration = Duration::ZERO;

fn next(failover: &Failover, now: Duration) -> Move {
    failover.next(&Retry::default(), now, |wait| wait > 15 * MINUTE)
}

fn busy(retry_after: Option<Duration>) -> FailureKind {
    FailureKind::Transient { retry_after, is_charged: false, silence: NOW }
}

/// Fails each attempt at model `n` as `hows[n]`. Returns the models asked, and when the request was given up.
fn fail_all(persistence: Persistence, hows: &[FailureKind]) -> (Vec<usize>, Duration) {
    let (mut failover, mut asked, mut now) =
        (Failover::new(hows.len(), persistence), Vec::new(), NOW);
    while let Move::Ask { model, after } = next(&failover, now) {
        now += after;
        asked.push(model);
        failover.failed(model, hows[model], &Retry::default(), now, 1.0);
    }
    assert_eq!(next(&failover, now), Move::GiveUp);
    (asked, now)
}

#[test]
fn an_outage_is_waited_out_for_hours_once_each_fallback_has_had_its_attempts() {
    let (asked, end) =
        fail_all(Persistence::ThroughOutage, &[busy(None), FailureKind::Permanent, busy(None)]);
    assert_eq!(asked[..19], [&[0; 7][..], &[1], &[2; 7], &[0, 2, 0, 2]].concat());
    assert!(end > LONGEST_OUTAGE && end < LONGEST_OUTAGE + 5 * MINUTE, "{end:?}");
}

#[test]
fn a_wrong_address_or_a_waiting_person_ends_the_attempts_soon() {
    assert_eq!(fail_all(Persistence::ThroughOutage, &[FailureKind::NeverReached]).0.len(), 7);
    assert_eq!(fail_all(Persistence::Brief, &[busy(None)]).0.len(), 7);
}

#[test]
fn attempts_that_cost_money_are_few_and_still_span_hours() {
    let broken = FailureKind::Transient { retry_after: None, is_charged: true, silence: NOW };
    let (asked, end) = fail_all(Persistence::ThroughOutage, &[broken]);
    assert!(asked.len() == 30 && end > 180 * MINUTE, "{end:?}");
}

#[test]
fn one_long_silence_gives_way_to_the_fallback_unless_the_attempts_are_set() {
    let silent =
        FailureKind::Transient { retry_after: None, is_charged: false, silence: 10 * MINUTE };
    assert_eq!(fail_all(Persistence::Brief, &[silent; 2]).0, [0, 1]);
    assert_eq!(fail_all(Persistence::AsSet, &[silent]).0.len(), 7);
}

fn at_once(model: usize) -> Move {
    Move::Ask { model, after: Duration::ZERO }
}

#[test]
fn each_model_gets_its_attempts_before_the_next() {
    let (mut failover, mut asked) = (Failover::new(2, Persistence::AsSet), Vec::new());
    while let Move::Ask { model, .. } = next(&failover, NOW) {
        asked.push(model);
        failover.failed(model, busy(None), &Retry::default(), NOW, 1.0);
    }
    assert_eq!((asked, next(&failover, NOW)), ([[0; 7], [1; 7]].concat(), Move::GiveUp));
}

#[test]
fn a_model_that_was_given_up_rests_unless_it_is_the_last() {
    let mut failover = Failover::new(2, Persistence::AsSet);
    failover.failed(0, FailureKind::Permanent, &Retry::default(), NOW, 0.0);
    failover.begin();
    assert_eq!([next(&failover, MINUTE), next(&failover, COOLDOWN)], [at_once(1), at_once(0)]);
    failover.failed(1, FailureKind::Permanent, &Retry::default(), MINUTE, 0.0);
    assert_eq!(next(&failover, MINUTE), at_once(0));
}

#[test]
fn a_long_wait_is_sat_out_or_parks_only_if_no_other_model_is_left() {
    for (minutes, alone) in
        [(10, Move::Ask { model: 0, after: 10 * MINUTE }), (60, Move::Park(60 * MINUTE))]
    {
        let (mut failover, retry) = (Failover::new(2, Persistence::AsSet), Retry::default());
        failover.failed(0, busy(Some(minutes * MINUTE)), &retry, NOW, 0.0);
        assert_eq!(next(&failover, NOW), at_once(1));
        failover.failed(1, FailureKind::Permanent, &retry, NOW, 0.0);
        assert_eq!(next(&failover, NOW), alone);
    }
}

#[test]
fn a_long_wait_at_the_last_attempt_still_parks() {
    let (mut failover, retry) = (
        Failover::new(1, Persistence::AsSet),
        Retry { max_attempts: NonZeroU32::MIN, ..Retry::default() },
    );
    failover.failed(0, busy(Some(60 * MINUTE)), &retry, NOW, 0.0);
    assert_eq!(next(&failover, NOW), Move::Park(60 * MINUTE));
}

#[test]
fn delays_double_up_to_their_limit_until_the_attempts_are_used() {
    let retry = Retry { max_delay: Duration::from_secs(5), ..Retry::default() };
    let delays = |chance| {
        (1..)
            .map_while(|n| retry.delay(n, None, chance))
            .map(|it| it.as_millis())
            .collect::<Vec<_>>()
    };
    assert_eq!(delays(1.0), [500, 1000, 2000, 4000, 5000, 5000]);
    assert_eq!(delays(0.0), [250, 500, 1000, 2000, 2500, 2500]);
    let endless = Retry { max_attempts: NonZeroU32::MAX, ..retry };
    assert_eq!(endless.delay(1000, None, 1.0), Some(Duration::from_secs(5)));
}

#[test]
fn the_wait_that_a_provider_asks_for_is_never_undercut() {
    let (retry, asked) = (Retry::default(), Duration::from_secs(400_000));
    assert_eq!(retry.delay(1, Some(asked), 0.0), Some(asked));
    assert_eq!(retry.delay(3, Some(Duration::ZERO), 0.0), Some(Duration::from_secs(1)));
}
