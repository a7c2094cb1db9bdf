package wire

import (
	"strconv"
	"strings"
	"time"
)

// TimeForms tells a user what ParseTime takes.
const TimeForms = "how long ago (90m, 2h, 3d) or a time such as 2027-01-02T14:30:00Z"

// ParseTime reads how long before now a moment was, or RFC 3339. Neither depends on the reader's time zone.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago >= 0 {
		return now.Add(-ago), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.Add(-time.Duration(days) * 24 * time.Hour), nil
	}
	return time.Parse(time.RFC3339, text)
}
