import pytest

# What a provider's stream, users and machines bear on. The rest of the conformance suite is mostly
# about the guest, which passes all of it under bwrap and Docker.
QUICK = {
    "test_describing_completes_the_settings",
    "test_wrong_ids_and_settings_are_refused",
    "test_output_and_exit_code",
    "test_the_hosts_secrets_stay_out",
    "test_input_comes_back_whole",
    "test_a_conversation_over_open_input",
    "test_the_time_limit_kills_all_that_the_command_started",
    "test_a_command_that_prints_without_end",
    "test_a_sandbox_that_died_between_commands_is_no_exit_code",
    "test_a_background_process_lives_as_long_as_the_sandbox",
    "test_destroying_the_sandbox_is_not_the_commands_failure",
    "test_a_folder_comes_back_whole",
    "test_a_change_of_user_is_kept_or_refused",
    "test_a_sidecar_shares_the_network_and_the_lease_or_is_refused",
    "test_by_default_nothing_is_reached",
    "test_an_allow_list_is_kept_or_refused",
    "test_a_tunnel_works_under_every_policy",
    "test_a_silent_owners_sandbox_and_slot_come_back",
    "test_stopping_the_service_destroys_every_sandbox",
}


def pytest_itemcollected(item):
    if item.path.name == "test_conformance.py" and item.originalname not in QUICK:
        item.add_marker(pytest.mark.slow)
