# policies/fair-share with its default settings.
package rule

answer := [
	delta, new_weight, ledger[0], ledger[1],
	input.reported, record[0], record[1], record[2], new_loan, new_last_moved,
]

# What the pool's newest report shows: unanswered, first sent, last sent and loan.
response := [input.old_unanswered, input.old_first_sent, input.old_last_sent, input.old_loan] if {
	input.reported == input.old_reported
} else := [0, 0, 0, 0]

surplus := input.old_surplus + min([input.old_loan, input.reported - input.old_reported]) if {
	input.reported > input.old_reported
} else := input.old_surplus

# Its standing.
is_alone if input.pools <= input.weight

target := max([input.reported + input.sent, 1])

total := input.total_target + (target * (1 - input.weight))

share := total / ((input.total_weight - input.weight) + 1)

gap := target - share

tolerance := share * 0.04 if {
	share > 25
} else := 1

limit := max([floor(total / 12), 2])

lacks_slots if {
	input.slots > 0
	gap + tolerance <= 0
	target >= input.slots
}

is_stuck if {
	response[0] >= 5
	gap < 0
	input.now - response[1] >= 1000
}

is_stuck if {
	response[0] <= -5
	gap > 0
	input.sent == 0
	input.now - response[1] >= 1000
}

is_steered if {
	not is_alone
	not lacks_slots
	not is_stuck
}

is_resting if {
	input.old_last_moved >= 0
	input.now - input.old_last_moved < 60
}

may_move if {
	is_steered
	not is_resting
}

# Withholding.
kept := 0 if {
	input.proposed * gap > 0
	is_steered
	abs(surplus - input.proposed) <= max([limit, abs(surplus)])
} else := input.proposed

booked := (surplus + kept) - input.proposed

# Settling the ledger.
step(distance) := min([max([floor(abs(distance)), 1]), 4])

is_recent(seen) if {
	seen >= 0
	input.now - seen < 3000
}

may_pay if gap >= tolerance

may_pay if {
	gap >= 0
	not is_recent(input.old_large_seen)
}

settled := min([0 - booked, step(gap)]) if {
	booked < 0
	may_move
	kept >= 0
	gap <= 0
	response[0] < 3
} else := 0 - min([booked, step(gap)]) if {
	booked > 0
	may_move
	kept <= 0
	may_pay
} else := 0

after := (gap + kept) + settled

large_seen := input.old_large_seen if {
	gap < tolerance
} else := input.old_large_seen if {
	not may_move
} else := input.now if {
	after >= tolerance
} else := -1

ledger := [0, -1] if {
	input.pools < 2
	is_alone
} else := [booked + settled, large_seen]

# Lending.
is_needy if after + tolerance <= 0

is_needy if is_recent(large_seen)

most_lent := 1 if {
	input.poll_wait > 400
} else := 4

offered := max([min([step(after), (limit - booked) - settled, most_lent]), 0]) if {
	may_move
	after < 0
	kept + settled >= 0
	is_needy
} else := 0

delay(picked_below) := 0 if {
	(input.now * 2654435769) % 4294967296 <= picked_below
} else := 500

lent := offered if {
	offered * response[3] == 0
} else := min([offered, 2]) if {
	input.sent == 0
	input.now - response[2] >= 150 + delay(2147483647)
} else := 0

delta := 2 if {
	is_stuck
	not is_alone
	not lacks_slots
	input.proposed == 0
	gap < 0
	input.now - response[2] >= min([floor((input.now - response[1]) / 16), 10000]) + delay(536870911)
} else := (kept + settled) + lent

# Unanswered, first sent and last sent.
record := response if {
	delta == 0
} else := response if {
	is_alone
} else := [max([min([delta, 1]), -1]), input.now, input.now] if {
	delta * response[0] <= 0
} else := [response[0] + max([min([delta, 1]), -1]), response[1], input.now]

new_weight := 1 if {
	is_steered
} else := 1 if {
	is_alone
} else := 0

new_loan := lent if {
	lent > 0
} else := response[3]

new_last_moved := input.old_last_moved if {
	not may_move
} else := -1 if {
	settled == 0
	lent == 0
} else := input.now
