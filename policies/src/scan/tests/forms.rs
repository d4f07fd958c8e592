//! Each form of a secret is found whatever another program has put before its lines.

use super::*;

pub(super) const FORMS: &[&str] = &[
    "db:\n  user: app\n  password: «correcthorse»",
    "password = «correcthorse»",
    "password=«correcthorse»",
    "DB_PASS=«correcthorse»",
    "CI_TOKEN=«made4up7token»",
    "env:\n  - name: DB_PASSWORD\n    value: «correcthorse»\n  - name: MODE\n    value: production",
    "env:\n  - value: production\n    name: MODE\n  - value: «correcthorse»\n    name: DB_PASSWORD",
    "[{\"name\": \"API_TOKEN\", \"value\": \"«9c1e47ab03d2f8655be0a7c4»\"}, {\"name\": \"A\", \"value\": \"long\"}]",
    "{\n  \"value\": \"«Tq7madeup»\",\n  \"name\": \"DB_PASSWORD\"\n}",
    "{\"ParameterKey\": \"DBPassword\",\n \"ParameterValue\": \"«Tq7madeup»\"}",
    "env {\n  name  = \"DB_PASSWORD\"\n  value = \"«Tq7madeup»\"\n}",
    "<name>db.password</name>\n<value>«Tq7madeup»</value>",
    "define( 'DB_PASSWORD', '«correcthorse»' );",
    "user,password\nkim,«correcthorse»\nlee,«Tq7madeup»",
    "#,user,password,Cost ($),Active?\n1,kim,«correcthorse»,1,yes",
    "user,,password,\nkim,,«correcthorse»,",
    "user,password,note\nkim,«Tq7madeup»\nlee,«sesame»,new",
    "define(\n  'DB_PASSWORD',\n  '«correcthorse»'\n);",
    "os.environ.get(\n    \"DB_PASSWORD\", \"«correcthorse»\"\n)",
    "const (\n\tStateIdle = iota\n\tStatePassword\n\tStateDone\n\tStateError\n)",
    "password;user\n«correcthorse»;kim",
    "\"Full name\",\"API key\",note\n\"Lee, Kim\",\"«made4up7token»\",",
    "user\tpassword\trole\nkim\t«correcthorse»\tadmin",
    " id | password\n----+---------\n  1 | «correcthorse»",
    "mysqldump -u root -p«correcthorse» app",
    "mysql -h db \\\n  -p'«correct horse»' app",
    "sshpass -p «correcthorse» ssh -p 2222 host",
    "redis-cli -a «correcthorse» ping",
    "user, password\nkim, «correcthorse»",
    "DB_PASSWORD,«Tq7dq8b8Vw»",
    "- {name: DB_PASSWORD, value: «correcthorse»}",
    "\"adminPassword\": {\n  \"value\": \"«Tq7madeup»\"\n}",
    "<key>password</key>\n<string>«correcthorse»</string>",
    "ENV DB_PASSWORD «correcthorse»",
    "machine git.host login kim password «correcthorse»",
    "[\"mysqldump\", \"-p«correcthorse»\"]",
    "2027-03-14T10:00:00Z password: «correcthorse»",
    "requirepass «correcthorse»",
    "redis-server --masterauth «correcthorse» --port 1",
    "url = https://«9c1e47ab03d2f8655be0a7c4»@git.host/app.git",
    "https://«9c1e47ab03d2f8655be0a7c4»:x-oauth-basic@git.host/app.git",
    "A,«4111111111111111».0",
    "a «4111.1111.1111.1111» b «4111_1111_1111_1111» c «3782/822463/10005»",
    "番号は«４１１１　１１１１　１１１１　１１１１»です",
    "«４１１１１１１１１１１１１１１１»",
    "kim,«4111111111111111»,«5555555555554444»,12,«378282246310005»,2029",
    "kim,\"«4111,1111,1111,1111»\",\"«4,111,111,111,111,111»\",\"«378,282,246,310,005».00\"",
    "sql.Open(\"mysql\", \"app:«correcthorse»@tcp(db:3306)/app?tls=true\")",
    "app:«Tq7!made:up/x»@unix(/run/db.sock)/app",
    "DSN=app:«correcthorse»@/app",
    "dsn: app:«correcthorse»@db.internal:5432/app",
    "sqlcmd -S db -U sa -P «correcthorse»; ldapsearch -w «sesame»",
    "<property name=\"password\">«correcthorse»</property>",
    "password = \"\"\"«correcthorse»\"\"\"",
    "password: str = Field(default=\"«correcthorse»\")",
    "UPDATE users SET password = MD5('«correcthorse»');",
    "ALTER USER app IDENTIFIED WITH mysql_native_password BY '«correcthorse»';",
    "INSERT [dbo].[Users] ([Name], [Password]) VALUES (N'kim', N'«correcthorse»')",
    "variable \"license\" {\n  default   = \"«correcthorse»\"\n  sensitive = true\n}",
    "<password><![CDATA[«correcthorse»]]></password>",
    "#define WIFI_PASSWORD \"«correcthorse»\"",
    "source.setPassword(\"«correcthorse»\");",
    "sqlplus app/«correcthorse»@db",
    "url = jdbc:oracle:thin:app/«correcthorse»@//db:1521/app",
    "variable \"db_password\" { default = \"«correcthorse»\" }",
    "variable \"db_password\" {\n  description = \"Ask «kim@mailbox.org»\"\n  validation {\n    value = \"other\"\n  }\n  default = \"«correcthorse»\"\n}\nvariable \"region\" {\n  default = \"northeast\"\n}",
    "\"adminPassword\": {\"type\": \"securestring\", \"defaultValue\": \"«correcthorse»\"}",
    "Parameters:\n  DBPassword:\n    Type: String\n    Default: «correcthorse»\n  Size:\n    Default: large",
    "param adminPassword string = '«correcthorse»'",
    "char password[] = \"«correcthorse»\";",
    "parser.add_argument('--password', default='«correcthorse»')",
    "os.environ.get('DB_PASSWORD', '«correcthorse»')",
    "const it = process.env.DB_PASSWORD || '«correcthorse»';",
    "run ${DB_PASSWORD:-«correcthorse»}",
    "db:\n  password:\n    «correcthorse»\n  user:\n    somebody",
    "password:\n  # since May\n\n  \"«correcthorse»\"",
    "db:\n  - password: >-\n      «correcthorse»\n    user: somebody",
    "api_key: |\n  «made4up7token»\n  «andmore»\nmode: production",
    "password: &shared «correcthorse»",
    "password: !!str «correcthorse»",
    "DB_PASSWORD = (\n    '«correcthorse»'\n)",
    "<password>\n  «correcthorse»\n</password>",
    "requests.get(url, auth=('«kim@mailbox.org»','«sesame»'))",
    "session.auth = (\n    user,\n    \"«correcthorse»\",\n)",
    "'auth' => ['kim', '«correcthorse»']",
    "{ auth: 'kim:«correcthorse»' }",
    "HTTPBasicAuth('kim', '«sesame»'); smtp.login(user, \"«correcthorse»\")",
    "get(url).basic_auth(\"kim\", Some(\"«correcthorse»\"))",
    "DriverManager.getConnection(url(a, b), \"app\", \"«correcthorse»\");",
    "INSERT INTO users (name, password) VALUES ('kim', '«correcthorse»'), ('o''lee, (jr)', '«Tq7''up»');",
    "insert into \"app\".\"users\" (\n  id,\n  api_key, -- its own\n  password\n) values\n  (1, '«made4up7token»', crypt('«correcthorse»', gen_salt('bf'))),\n  (2, NULL, '«sesame»');",
    "CREATE TABLE `users` (\n  `id` decimal(9,0),\n  `password` text,\n  PRIMARY KEY (`id`)\n);\nINSERT INTO `notes` VALUES (1,'readable');\nINSERT INTO `users` VALUES (1,'«correcthorse»'),(2,'«sesame»');",
    "COPY public.users (password, id) FROM stdin;\n«correcthorse»\t1\n\\N\t2\n«sesame»\t3\n\\.\nreadable\t4",
];

const PREFIXES: &[&str] = &[
    "",
    "12:",
    "conf/app.yml:12:",
    "conf/app.yml-12-",
    "app.yml:",
    "    12\t",
    "+",
    "-",
    " ",
    "> ",
    "^1a2b3c4 (Kim 2027-03-14 15:09:26 +0000 12) ",
];

fn values(text: &str) -> Vec<&str> {
    Scanner::default().find(text).iter().map(|found| &text[found.range()]).collect()
}

#[test]
fn each_form_is_found_behind_each_prefix_and_in_a_json_string() {
    let mut missed = Vec::new();
    for form in FORMS {
        let wanted: Vec<_> = form.split(['«', '»']).skip(1).step_by(2).collect();
        let plain = unmarked(form) + "\n";
        let prefixed = |prefix| plain.lines().map(|line| format!("{prefix}{line}\n")).collect();
        let mut texts: Vec<String> = PREFIXES.iter().map(prefixed).collect();
        texts.push(serde_json::json!({ "text": plain }).to_string());
        missed.extend(texts.into_iter().filter(|text| values(text) != wanted));
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn a_column_is_known_far_below_its_header() {
    let (scanner, text) =
        (Scanner::default(), format!("user,password\n{}", "kim,sesame\n".repeat(9000)));
    let last = text.len() - 11..text.len();
    assert_eq!(Cuts::new(&scanner, &text, last.clone()).excerpt(last), "kim,[password left out]\n");
}

#[test]
fn a_diff_gives_away_neither_the_old_value_nor_the_new() {
    for form in [
        " - name: DB_PASSWORD\n-  value: «Old9xk2Lmq1»\n+  value: «correcthorse»\n - name: A\n+  value: other",
        " - name: DB_PASSWORD\n-  value: ''\n+  value: «correcthorse»",
        " smtp.login(\n     user,\n-    '«Old9xk2Lmq1»',\n+    '«correcthorse»',\n )",
        " password:\n-  «Old9xk2Lmq1»\n+  «correcthorse»\n+mode: other",
        "@@ -29,2 +29,3 @@ id,user,password\n 28,kim,«sesame»\n+29,lee,«correcthorse»",
    ] {
        let wanted = Vec::from_iter(form.split(['«', '»']).skip(1).step_by(2));
        let plain = format!("diff\n{}\n", unmarked(form));
        for text in [serde_json::json!({ "text": plain }).to_string(), plain] {
            assert_eq!(values(&text), wanted, "{text}");
        }
    }
}
