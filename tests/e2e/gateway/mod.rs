//! Other agents behind a job's guards. `exec` runs `agent.py`, so these tests need `python3`.

mod exec;
mod provider;
mod replies;
mod requests;

use flyball::{Gateway, Job, Supervisor};
use serde_json::Value;

use crate::mock::Server;
use crate::site::Site;

const SECRET: &str = concat!("ghp", "_Lk4Tn9Wc2Xv7Rb5Hq8Md3Zs6Pf1Jy0Ga7Ue3");
const KEY: &str = "the-real-key-0123456789";

/// A gateway in this process, in front of a mock provider.
struct Served {
    site: Site,
    supervisor: Supervisor,
    provider: Server,
    gateway: Gateway,
}

impl Served {
    /// `keys` are further ones of the job.
    async fn start(api: &str, provider: Server, keys: &str) -> Self {
        let site = Site::new();
        let supervisor = site.supervisor().await;
        let gateway = open(&supervisor, job(&site, api, &provider, keys)).await;
        Self { site, supervisor, provider, gateway }
    }

    /// Posts `body` as it is, and returns the status and the body of the response.
    async fn post(&self, route: &str, body: impl ToString) -> (u16, String) {
        post(&format!("{}{route}", self.gateway.url), body).await
    }

    fn last_request(&self) -> Value {
        self.provider.requests().pop().unwrap()
    }
}

fn job(site: &Site, api: &str, provider: &Server, keys: &str) -> Job {
    let model = format!(
        "[model]\nprovider = '{api}'\nimages = true\napi_key = '{KEY}'\n{}",
        provider.model()
    );
    let text = format!("policy.tier = 'automation'\napproval.timeout = '1ms'\n{keys}\n{model}");
    Job::from_toml(&text).unwrap().workspace(site.workspace()).id("outer")
}

async fn open(supervisor: &Supervisor, job: Job) -> Gateway {
    supervisor.gateway(job, "127.0.0.1:0".parse().unwrap(), None).await.unwrap()
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

async fn post(url: &str, body: impl ToString) -> (u16, String) {
    let client = client();
    let response = client.post(url).body(body.to_string()).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}
