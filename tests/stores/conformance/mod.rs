//! What a program sees the same on every store.

pub mod admission;
pub mod after;
pub mod holding;
pub mod incidents;
pub mod partitions;
pub mod policies;
pub mod registry;
pub mod rig;
pub mod runs;
pub mod steps;
pub mod triggers;
pub mod typed;
pub mod unique;

/// Makes a module of every case, each on a fresh fixture and with the attributes given.
macro_rules! suite {
    ($(#[$attribute:meta])* $store:ident, $fixture:expr) => {
        mod $store {
            crate::conformance::suite! { @each [$(#[$attribute])*] $fixture;
                registry::a_duplicate_name_is_refused_and_changes_nothing
                registry::unknown_names_are_errors
                registry::jobs_are_listed_in_order_by_group_search_and_page
                registry::a_job_shows_its_settings_and_next_trigger
                registry::replacing_a_job_keeps_its_triggers_pause_and_saved_data
                registry::removing_a_job_takes_its_triggers_history_and_waiting_runs
                registry::a_job_can_name_a_registered_handler
                registry::odd_text_stays_text
                triggers::an_interval_ticks_on_its_anchor_and_never_early
                triggers::a_cron_trigger_fires_on_its_seconds
                triggers::one_shots_fire_once_and_leave_their_job
                triggers::a_fixed_delay_counts_from_the_end_of_each_run
                triggers::missed_ticks_follow_the_misfire_policy
                triggers::ticks_in_a_pause_are_skipped_unless_all_are_asked_for
                triggers::every_scope_pauses_and_resumes
                triggers::rescheduling_changes_the_next_time_only_if_the_schedule_changes
                triggers::setting_a_trigger_adds_or_replaces_it
                triggers::a_delay_that_is_set_again_counts_from_the_call
                triggers::jitter_holds_a_run_back_and_keeps_its_tick
                triggers::a_built_in_service_is_a_job_of_the_store
                runs::a_run_sees_the_jobs_data_under_the_requests
                runs::saved_data_reaches_the_next_run
                runs::an_idempotency_key_makes_one_run
                runs::a_batch_is_enqueued_whole_or_not_at_all
                runs::history_has_each_attempt_newest_first
                runs::the_length_of_history_can_be_raised_and_lowered
                runs::a_run_that_uses_up_its_retries_is_kept_and_can_be_retried
                runs::a_run_can_be_interrupted
                runs::runs_that_are_running_are_listed
                runs::requests_wait_for_the_host_to_start
                runs::events_tell_of_a_run
                holding::a_delayed_run_starts_no_sooner_than_its_time
                holding::a_finished_run_keeps_its_data_and_attempts
                holding::an_id_that_the_store_never_had_is_unknown
                holding::a_cancel_ends_a_waiting_run_and_interrupts_a_running_one
                holding::a_run_that_waits_for_its_throttle_can_be_cancelled
                holding::cancelling_a_queued_tick_lets_the_next_one_go
                holding::a_waiting_run_can_be_moved_and_a_running_one_cannot
                holding::a_pause_holds_runs_and_only_force_passes_for_one_attempt
                holding::a_query_finds_runs_to_list_retry_discard_and_cancel
                incidents::a_search_ignores_the_case_of_any_letter_and_has_no_wildcards
                incidents::a_job_and_its_trigger_name_the_switches_that_hold_them
                incidents::a_schedule_is_told_in_its_zone_with_its_exclusions
                incidents::a_run_that_ignores_a_cancel_is_stopping_until_it_ends
                incidents::failed_runs_are_grouped_and_found_by_their_errors
                incidents::pages_have_every_run_once_whatever_its_job_priority_and_state
                incidents::all_that_a_query_finds_can_be_moved_and_forced
                incidents::a_member_of_a_set_is_kept_for_its_time
                admission::jobs_that_wait_for_a_throttle_hold_up_no_other
                admission::jobs_at_their_limits_hold_up_no_less_urgent_run
                admission::requested_runs_have_a_bound_by_default
                admission::parents_that_await_their_children_lend_out_their_slots
                admission::parents_that_wait_in_tasks_of_their_own_lend_out_their_slots
                admission::a_start_that_awaits_a_run_is_told_why_it_cannot
                admission::awaiting_a_run_that_its_own_limit_blocks_is_an_error
                admission::a_circle_of_waits_through_other_jobs_is_an_error
                admission::a_circle_through_an_ordered_partition_is_an_error
                admission::a_job_can_call_the_throttle_that_it_names
                admission::a_run_that_has_given_up_its_permit_blocks_no_child
                typed::a_typed_job_gives_its_result
                typed::a_typed_request_waits_for_its_job_to_be_added
                typed::arguments_that_do_not_parse_fail_their_run_and_are_kept
                typed::a_trigger_carries_typed_arguments
                typed::a_snooze_uses_up_no_attempt
                typed::a_run_has_its_meta_and_shows_its_progress
                typed::a_saved_key_can_be_deleted
                partitions::a_saturated_partition_starves_no_other
                partitions::runs_with_no_partition_are_not_limited_and_disturb_nobody
                partitions::partitions_take_turns_within_a_priority
                partitions::an_enqueue_that_races_a_release_is_not_stranded
                partitions::each_partition_has_its_own_rate
                partitions::a_raised_limit_applies_to_runs_that_wait
                partitions::a_snooze_can_hold_its_whole_partition
                partitions::an_ordered_partition_keeps_its_order_through_delays_and_retries
                partitions::a_failed_run_holds_its_ordered_partition
                partitions::a_pause_holds_partitions_and_force_keeps_to_their_limits
                partitions::runs_are_listed_by_partition_in_any_state
                partitions::awaiting_a_run_that_its_own_partition_blocks_is_an_error
                partitions::bad_limits_and_keys_are_refused
                unique::a_waiting_run_is_skipped_or_replaced_and_the_newest_wins
                unique::a_change_during_a_run_makes_one_successor
                unique::a_change_between_attempts_waits_for_the_last
                unique::a_failed_run_is_not_retried_beside_another_with_its_key
                unique::a_replaced_run_keeps_its_place_in_an_ordered_partition
                unique::an_idempotency_key_remembers_the_run_that_it_was_merged_into
                unique::keyed_batches_in_any_order_lose_no_change_while_runs_end
                after::a_job_fans_out_and_a_last_run_gathers_the_results
                after::a_run_waits_for_all_that_it_comes_after_and_then_for_its_time
                after::runs_that_have_ended_already_count_and_so_do_none
                after::a_failure_holds_its_dependents_and_a_repeat_counts_once
                after::a_run_that_is_gone_takes_its_dependents_with_it
                after::an_unknown_dependency_is_refused
                after::awaiting_a_run_that_comes_after_the_waiter_is_an_error
                typed::saved_data_is_no_argument
                after::a_failure_counts_as_an_ending_however_soon_it_is_retried
                partitions::waiting_for_a_throttle_costs_a_partition_neither_its_rate_nor_its_turn
                partitions::a_forced_run_passes_a_pause_once_those_before_it_are_gone
                partitions::a_failure_holds_its_partition_only_while_the_job_is_ordered
                steps::a_completed_step_is_not_run_again
                steps::two_steps_cannot_share_a_name
                steps::a_checkpoint_belongs_to_its_run
                steps::a_value_is_refused_past_its_limit_or_after_its_attempt
                policies::overlapping_ticks_are_skipped_by_default
                policies::queued_ticks_run_one_after_another
                policies::allowed_ticks_run_side_by_side
                policies::a_replacing_tick_interrupts_the_run_before_it
                policies::a_run_that_timed_out_is_not_retried_once_it_is_replaced
                policies::a_jobs_limit_delays_runs_by_priority
                policies::a_timeout_is_a_failure_and_is_retried
                policies::a_veto_keeps_a_run_from_starting
                policies::jobs_share_a_named_throttle
                policies::a_run_that_waits_for_its_throttle_gets_its_jobs_new_handler
            }
        }
    };
    (@each $attributes:tt $fixture:expr; $($module:ident::$case:ident)*) => {
        $(crate::conformance::suite!(@one $attributes $fixture; $module::$case);)*
    };
    (@one [$(#[$attribute:meta])*] $fixture:expr; $module:ident::$case:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn $case() {
            let fixture = $fixture.await;
            let mut rig = crate::conformance::rig::Rig::new(fixture.store());
            let case = crate::conformance::$module::$case(&mut rig);
            tokio::time::timeout(crate::conformance::rig::PATIENCE, case).await.unwrap().unwrap();
            rig.host.stop().await.unwrap();
        }
    };
}

pub(crate) use suite;
