//! The web app in Chromium and Firefox. `make test` has only a short cut of this.

use crate::fixture::built;
use crate::served::Served;

#[test]
fn every_page_is_readable_in_both_browsers_and_themes_and_on_a_phone() {
    Served::start(&built(), &[]).pytest("test_web_matrix.py");
}

#[test]
fn the_frame_keeps_positions_tells_of_outages_and_forgets_who_has_left() {
    Served::start(&built(), &[]).pytest("test_web_frame.py");
}

#[test]
fn memories_automations_webhooks_and_the_overview_are_kept_up_in_a_browser() {
    Served::start(&built(), &[]).pytest("test_web_upkeep.py");
}

#[test]
fn sessions_are_found_prompted_steered_and_rewound_in_a_browser() {
    Served::start(&built(), &[]).pytest("test_web_sessions.py");
}

#[test]
fn an_admin_gets_from_an_empty_installation_to_a_session_and_looks_after_its_image() {
    let sandbox = crate::sandbox::Sandbox::new(env!("CARGO_BIN_EXE_rewarm").as_ref());
    Served::start(&sandbox, &[]).pytest("test_web_images.py");
}

#[test]
fn the_terminal_the_diff_previews_and_markdown_work_in_a_browser() {
    Served::start(&built(), &[]).pytest("test_web_workbench.py");
}

#[test]
fn an_admin_sees_to_vms_people_hosts_and_the_audit_log_on_a_single_host_and_in_a_fleet() {
    Served::start(&built(), &[]).pytest("test_web_admin.py");
    let member = built();
    member.join_own_fleet();
    Served::start(&member, &[]).pytest("test_web_admin.py");
}
