//! Each form of a secret, through each route by which it could reach a model.

use serde_json::{Value, json};

use super::{git, read, shell};
use crate::mock::{Server, call, completion, say, with_role};
use crate::site::Site;

/// Each `§` becomes a value of its own, since a value that was met once is known everywhere.
const FORMS: &[&str] = &[
    "db:\n  password: §",
    "password = §",
    "env:\n  - name: DB_PASSWORD\n    value: §",
    "{\"name\": \"DB_PASSWORD\", \"value\": \"§\"}",
    "define( 'DB_PASSWORD', '§' );",
    "mysqldump -u root -p§ app",
    "requirepass §",
    "url = https://9c1e47ab03d2f8655be0a7c4@git.host/app.git",
    "A,4111111111111111.0",
    "card 5555.5555.5555.4444 or ４０１２８８８８８８８８１８８１",
    "kim,6011000990139424,\"3530,1113,3330,0000\",\"5,105,105,105,105,100\"",
    "sql.Open(\"mysql\", \"app:§@tcp(db:3306)/app\")",
    "variable \"db_password\" {\n  type    = string\n  default = \"§\"\n}",
    "get(url, auth=('kim','§'))",
    "smtp.login('kim', '§')",
    "mail:\n  password:\n    §",
    "ftp:\n  password: |\n    §",
    "INSERT INTO users (name, password) VALUES\n  ('kim', '§'),\n  ('lee', '§x');",
    "CREATE TABLE logins (id int, password text);\nINSERT INTO logins VALUES (1,'§');",
    "user,password\nkim,§",
];
const TELLING: &[&str] =
    &["correcthorse", "9c1e47ab", "41111111", "5555.", "８８８８", "60110009", "3530,1", "105,105"];

/// Answers each call of its one tool with the content of `forms.txt`.
const MCP_SERVER: &str = r#"
import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "files", "version": "1"}},
        "tools/list": {"tools": [{"name": "show", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": open("forms.txt").read()}]},
    }.get(asked["method"])
    if "id" in asked:
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"#;

fn text() -> String {
    let form =
        |(form, letter): (&&str, char)| form.replace('§', &format!("correcthorse{letter}")) + "\n";
    FORMS.iter().zip('a'..).map(form).collect()
}

#[track_caller]
fn assert_hidden(route: &str, site: &Site, job: &str, server: &Server) {
    let sent = json!(server.requests()).to_string();
    assert!(sent.contains("requirepass [REDACTED:password"), "{route}: {:?}", server.results());
    for part in TELLING {
        assert!(!sent.contains(part), "{route} sent {part}: {:?}", server.results());
        assert!(!site.on_record(job).contains(part), "{route} recorded {part}");
    }
}

#[test]
fn no_form_of_a_secret_passes_a_file_tool_or_a_command() {
    let routes: [Value; 8] = [
        read("forms.txt"),
        call("search", json!({ "pattern": ".", "path": "forms.txt" })),
        shell("grep -Hn . forms.txt"),
        shell("grep -Hn -C99 mysqldump forms.txt"),
        shell("cat -n forms.txt"),
        shell("git diff HEAD~1"),
        shell("git diff -R HEAD~1"),
        shell("git blame forms.txt"),
    ];
    let site = Site::new();
    site.put("forms.txt", text());
    git(&site, "git init -q; git commit -qm a --allow-empty; git add .; git commit -qm b");
    for (number, route) in routes.into_iter().enumerate() {
        let (job, server) = (format!("j{number}"), Server::playing([route.clone()]));
        site.play(&job, &server, &[]).exits(0);
        assert_hidden(&route.to_string(), &site, &job, &server);
    }
}

#[test]
fn no_form_of_a_secret_passes_as_an_input() {
    let (site, server) = (Site::new(), Server::playing([]));
    site.job_file(&server.model(), "[input.notes]");
    let input = format!("notes={}", text());
    site.with(&["run", "job.toml", "--id", "j", "--input", &input], &["task=Read {{notes}}"])
        .exits(0);
    assert_hidden("an input", &site, "j", &server);
}

#[test]
fn no_form_of_a_secret_passes_as_the_result_of_an_mcp_tool() {
    let (site, server) = (Site::new(), Server::playing([call("files__show", json!({}))]));
    site.put("forms.txt", text());
    site.put("server.py", MCP_SERVER);
    let keys = "[policy]\ntier = 'automation'\ngrants = [{ tool = 'files__show' }]\n\
                [approval]\ntimeout = '0s'\non_timeout = 'deny'\n[mcp.files]\ncommand = ['python3', 'server.py']";
    site.job_file(&server.model(), keys);
    site.flyball(&["trust", "job.toml", "--yes"]).exits(0);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(0);
    assert_hidden("an MCP result", &site, "j", &server);
}

#[test]
fn a_password_that_is_a_word_is_known_by_value_from_the_text_that_shows_it() {
    let (site, server) =
        (Site::new(), Server::playing([read("a.yml"), shell("cut -d' ' -f2 a.yml")]));
    site.put("a.yml", "old: correcthorse\npassword: correcthorse\n");
    site.play("j", &server, &[]).exits(0);
    assert!(!server.was_sent("correcthorse"), "{:?}", server.results());
}

#[test]
fn a_password_that_a_command_prints_without_its_header_is_known_from_its_file() {
    let site = Site::new();
    site.put("data/users.csv", "user,password\nlee,correcthorsea\nkim,correcthorseb\n");
    let commands = [
        "tail -1 data/users.csv",
        "cd data && grep -h kim *.csv",
        "grep -rn kim .",
        "awk -F, 'NR > 1 { print $2 }' < data/users.csv",
    ];
    for (number, command) in commands.into_iter().enumerate() {
        let (job, server) = (format!("j{number}"), Server::playing([shell(command)]));
        site.play(&job, &server, &[]).exits(0);
        assert!(server.results()[0].contains("[REDACTED:"), "{command}: {:?}", server.results());
        assert!(!server.was_sent("correcthorse"), "{command}: {:?}", server.results());
        assert!(!site.on_record(&job).contains("correcthorse"), "{command}");
    }
}

#[test]
fn a_column_stays_hidden_far_below_its_name_in_a_page_a_part_and_the_end_of_a_cut_output() {
    // Stock passwords are not known by value, so only their column gives them away.
    let table = format!("# Users\nuser,password\n{}", "kim,postgres\n".repeat(9000));
    let rows = "('kim', 'postgres'),\n".repeat(9000);
    for text in [table, format!("-- Users\nINSERT INTO a (user, password) VALUES\n{rows}")] {
        let site = Site::new();
        site.put("users", text);
        let server = Server::answering(|request| {
            let results: Vec<_> = with_role(request, "tool").collect();
            let reply = match results[..] {
                [] => call("read_file", json!({ "path": "users", "offset": 8000, "limit": 5 })),
                [_] => shell("cat users"),
                [_, cut] => {
                    let name = cut["content"].as_str().unwrap().rsplit('"').nth(1);
                    call("read_output", json!({ "output": name, "part": 3 }))
                }
                _ => say("Done."),
            };
            completion(request, reply)
        });
        site.play("j", &server, &[]).exits(0);
        let counts =
            |word| Vec::from_iter(server.results().iter().map(|it| it.matches(word).count()));
        assert!(counts("kim").iter().all(|count| *count >= 5), "{:?}", counts("kim"));
        assert_eq!(counts("postgres"), [0; 3]);
    }
}
