# Withhold a suggestion that would push a pool further from its share.
package rule

answer := [0] if {
	input.proposed * (((input.reported + input.sent) * input.total_weight) - input.total_target) > 0
} else := [input.proposed]
