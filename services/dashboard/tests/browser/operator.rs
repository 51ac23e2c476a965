//! What an operator does in every test.

use crate::chromium::Browser;
use crate::support::TOKEN;

pub async fn enter_token(browser: &mut Browser, token: &str) {
    let is_ready = "document.readyState === 'complete' && document.activeElement.id === 'token'";
    browser.wait_for(is_ready).await;
    browser.type_text(token).await;
    browser.press("Enter").await;
}

pub async fn signed_in(url: String) -> Browser {
    let mut browser = Browser::launch().await;
    browser.open(url).await;
    enter_token(&mut browser, TOKEN).await;
    browser.see("button", "Sign out").await;
    browser
}

/// Has the page update as it does on coming back to its tab, which saves waiting for its timer.
pub async fn refresh(browser: &mut Browser) {
    let script = "document.dispatchEvent(new Event('visibilitychange'))";
    browser.eval(script).await;
}

/// Answers the dialog that asks `question`, and waits for the good `news`.
pub async fn confirm(browser: &mut Browser, question: &str, news: &str) {
    browser.see("dialog h2", question).await;
    browser.click("dialog .primary", "").await;
    browser.see_toast("good", news).await;
}
