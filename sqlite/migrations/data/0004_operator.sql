-- The audit search's indexes. A committed write does not touch the last.
create index writegate_audit_request on writegate_audit (request_id);
create index writegate_audit_actor on writegate_audit (actor_id, actor_kind);
create index writegate_audit_outcome on writegate_audit (outcome) where outcome != 'committed';
