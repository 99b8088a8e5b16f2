"""The real code-server, in a session's VM."""

from playwright.sync_api import expect


def test_it_lists_the_checkout(admin, visit):
    member = admin.member("editing")
    session = member.start_session()
    member.settle(session)
    page = visit(member.token, f"/sessions/{session}", viewport={"width": 1800, "height": 900})
    page.get_by_role("tab", name="VS Code").click()
    expect(page.get_by_role("tabpanel", name="VS Code")).not_to_contain_text("Starting", timeout=200_000)
    assert "is running" in page.get_by_role("tabpanel", name="VS Code").text_content()
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Open VS Code").click()
    expect(opened.value.get_by_role("treeitem", name="rewarm.toml")).to_be_visible()
