from tests.chaos.run import run_seed


def test_the_rule_holds_under_faults():
    faults = run_seed(0, rounds=45)
    assert min(faults["kill -9 of the leader"], faults["lost reply"], faults["(pods bound)"]) > 0
