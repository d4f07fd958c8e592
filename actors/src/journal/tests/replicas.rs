use std::sync::Mutex;

use super::*;
use crate::store::RowChanges;
use crate::store::replica::{LimitRequest, LimitResponse, Page, Replica, SharedLog};

type Pages = Arc<Mutex<Vec<(String, bool)>>>;

/// It hears of other pages only when one of its own has come second.
struct Late {
    pages: Pages,
    told: usize,
    known: usize,
}

impl SharedLog for Late {
    fn news(&mut self) -> Result<Vec<String>, StoreError> {
        let news = std::mem::replace(&mut self.told, self.known)..self.known;
        Ok(self.pages.lock().unwrap()[news].iter().map(|(text, _)| text.clone()).collect())
    }

    fn append(&mut self, page: &Page) -> Result<bool, StoreError> {
        let mut pages = self.pages.lock().unwrap();
        let is_next = pages.len() == self.told;
        if is_next {
            pages.push((page.text.clone(), page.is_private));
            self.told += 1;
        }
        self.known = pages.len();
        Ok(is_next)
    }

    fn answers(&mut self) -> Result<Option<RowChanges>, StoreError> {
        Ok(None)
    }

    fn count(&mut self, count: &LimitRequest) -> Result<LimitResponse, StoreError> {
        count.answer(&mut Memory::default(), Default::default())
    }
}

async fn join(pages: &Pages) -> Arc<Actors> {
    let late = Late { pages: Arc::clone(pages), told: 0, known: pages.lock().unwrap().len() };
    Actors::start(Location::Replica(None, Box::new(Replica::new(late, &[]).unwrap())))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_commit_that_comes_second_is_made_again_and_the_chain_holds_on_a_third_machine() {
    let pages = Pages::default();
    let driver = join(&pages).await;
    let log = start(&driver.journal, "a");
    driver.journal.sync().await.unwrap();
    let other = join(&pages).await;
    for step in 1..=3 {
        other.journal.note(Some("a"), AuditLevel::Info, "seen".into(), json!(step)).await.unwrap();
        call(&log, step, "shell", &[]);
        driver.journal.sync().await.unwrap();
    }
    end(log, Halt::completed()).await;
    let third = join(&pages).await;
    assert_eq!(third.journal.verify(None).await.unwrap().entries, 10);
    assert_eq!(export(&third.journal, true).await, export(&driver.journal, true).await);
}

#[tokio::test]
async fn only_a_page_with_a_detected_value_is_private_in_either_mode() {
    for mode in ["redact", "warn"] {
        let pages = Pages::default();
        let actors = join(&pages).await;
        let (log, privacy) =
            (actors.journal.try_log("a").unwrap().unwrap(), json!({ "mode": mode }));
        let settings = serde_json::from_value(privacy.clone()).unwrap();
        log.protect(flyball_policies::privacy::Redactor::new(&settings, &[]).unwrap(), &[]);
        let started = json!({"job_started": {
            "name": "a", "scope": null, "workspace": "/", "key": "k", "settings": {"privacy": privacy},
        }});
        log.append(serde_json::from_value(started).unwrap());
        actors.journal.sync().await.unwrap();
        log.append(Record::WorkerReplaced { cause: "ask ann.lee@gmail.com".into() });
        actors.journal.sync().await.unwrap();
        let pages = pages.lock().unwrap();
        assert!(!pages[0].1 && pages.iter().any(|(_, is_private)| *is_private), "{mode}");
        assert!(pages.iter().all(|(text, is_private)| *is_private || !text.contains("ann.lee")));
    }
}
