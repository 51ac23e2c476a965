//! A fresh, empty store for each test.

use hostling::scheduler::Store;

pub struct Fixture {
    url: String,
}

impl Fixture {
    pub async fn memory() -> Self {
        Self {
            url: "memory".into(),
        }
    }

    pub fn store(&self) -> Store {
        Store::open(&self.url).unwrap()
    }
}
