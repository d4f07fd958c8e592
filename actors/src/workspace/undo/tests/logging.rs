use super::*;

/// A thread that has been let through, and has not had the processor since.
const STALLED: Probes =
    Probes { has_gone_on: |_| false, user_ticks: |_| Some(7), is_written: |_| Some(false) };
const GONE_ON: Probes = Probes { has_gone_on: |_| true, ..STALLED };

#[test]
fn an_operation_that_runs_long_after_its_call_has_ended_is_still_on_record() {
    for (name, began_in_background) in
        [("a", false), ("a", true), (".git/a", false), (".git/a", true)]
    {
        let mut site = Site::new("mkdir .git; echo old | tee a > .git/a");
        let path = site.workspace.join(name);
        let log =
            ChangeLog::new(&site.workspace.with_file_name("state"), "key", &site.workspace, LIMITS);
        let boundary = Boundary::new(PathRules::new(&site.workspace)).unwrap();
        let mut recorder = Recorder::open(&log, &boundary).unwrap();
        let mut part = 0;
        let mut changed = || {
            let collected =
                log.collect(&mut site.objects, part, Moment::Running(STALLED.is_written)).unwrap();
            part = collected.part;
            collected.paths
        };
        let settle = |recorder: &mut Recorder, probes| {
            std::thread::sleep(recorder.wait().unwrap());
            recorder.settle(probes).unwrap();
        };

        recorder.begin_operation(1, began_in_background);
        recorder.before_change(&path, Effect::Writes).unwrap();
        recorder.before_release(STALLED).unwrap();
        assert_eq!([changed(), changed(), changed()], [0; 3]);
        settle(&mut recorder, STALLED);
        assert_eq!([changed(), changed()], [0; 2]);

        fs::write(&path, "the job's").unwrap();
        settle(&mut recorder, GONE_ON);
        assert_eq!(changed() + changed(), 1, "{name}, {began_in_background}");
        assert!(site.holds("old\n"));
    }
}
