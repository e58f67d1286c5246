-- A relay of format 1 must not go on beside those of format 2. It reads every row of the topology, so this one makes
-- it fail, with the reason, before it routes or claims again. It can still record the work that it has begun.
INSERT INTO @topology VALUES (2, '"this outbox has been upgraded to format 2: upgrade the program"') ON CONFLICT DO NOTHING;
UPDATE @state SET roster = roster + 1 WHERE id = 1;

INSERT INTO @schema VALUES (2, 2) ON CONFLICT DO NOTHING;
