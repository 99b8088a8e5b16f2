import counter


def test_each_visit_counts():
    counter.forget("home")
    assert [counter.visit("home"), counter.visit("home")] == [1, 2]


def test_redis_still_holds_what_the_build_gave_it():
    assert counter.client.get("greeting") == "hello from the build"
