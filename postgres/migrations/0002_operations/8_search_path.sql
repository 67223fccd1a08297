-- Application code runs with a longer search path than the gate's own statements, and a
-- statement is planned anew whenever the path differs from last time. The turns' functions
-- are called from both, and share statements. So they all get one path.
DECLARE
	entry regproc;
BEGIN
	FOR entry IN SELECT format('@schema@.%I', f)::regproc FROM unnest('{start_turns,start_keyed,start_claimed,save_step,commit_step,
		record_intent,record_outcome,signal_turn,release_turn,release_stops,spawn_turn,join_turn,deliver_message,receive_message,
		cancel_turn,confirm_effect,require_on_abort}'::name[]) f
	LOOP
		EXECUTE format('ALTER FUNCTION %s SET search_path = pg_catalog, pg_temp', entry);
	END LOOP;
END;
