//! The paths that are open only to `[[setup]]` or `[[finish]]` commands.

use super::{results, shell};
use crate::mock::Server;
use crate::site::Site;

const OWN_PATHS: &str = "setup = [{ command = 'cat $FROM/in/a ~/.npmrc > a', env = ['FROM'], read = ['../in', '~/.npmrc'] }]\n\
    finish = [{ command = 'cp a $FROM/out/ && ! cat $FROM/in/a', env = ['FROM'], write = ['../out'] }]";

fn site_with_inputs() -> Site {
    let site = Site::new();
    site.put("../in/a", "pear\n");
    site.put("../home/.npmrc", "registry=https://a.test\nfund=false\n");
    site
}

#[test]
fn each_command_has_its_own_paths_and_the_model_has_none_of_them_also_in_a_fresh_copy() {
    for fresh in ["", "fresh = 'copy'"] {
        let site = site_with_inputs();
        let root = site.root().to_str().unwrap();
        let line = format!("cat {root}/in/a; echo x > {root}/out/b");
        let said =
            results(&site, &format!("{fresh}\n{OWN_PATHS}"), &[("FROM", root)], &[shell(&line)]);
        assert!(!said[0].contains("pear"), "{said:?}");
        assert_eq!(site.read("../out/a").unwrap(), "pear\nregistry=https://a.test\nfund=false\n");
        assert_eq!(site.read("../out/b"), None);
    }
}

#[test]
fn the_paths_hold_after_a_resume() {
    let (site, model) = (Site::new(), Server::playing([]));
    let finish =
        "finish = [{ command = 'cp ../in/a ../out/', read = ['../in'], write = ['../out'] }]";
    site.job_file(&model.model(), finish);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(1);
    site.put("../in/a", "pear");
    site.flyball(&["resume", "j"]).exits(0);
    assert_eq!(site.read("../out/a").unwrap(), "pear");
}

#[test]
fn a_path_through_a_link_that_the_job_could_change_is_refused() {
    let (site, model) = (site_with_inputs(), Server::playing([]));
    site.put("../out/keep", "");
    std::os::unix::fs::symlink("../in", site.workspace().join("link")).unwrap();
    std::os::unix::fs::symlink("../in", site.root().join("out/link")).unwrap();
    for path in ["link", "../out/link"] {
        let setup = "setup = [{ command = 'true', write = ['../out'] }]";
        site.job_file(
            &model.model(),
            &format!("{setup}\nfinish = [{{ command = 'true', read = ['{path}'] }}]"),
        );
        let error = site.flyball(&["run", "job.toml"]).exits(2).err;
        assert!(error.contains("finish[0].read") && error.contains("is a link"), "{error}");
    }
}
