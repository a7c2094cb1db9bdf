package memory

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

const maxSizeBytes = 1 << 60

// ParseSize reads a size such as 6GiB, 1.5G or 4096. A lone letter is a binary
// unit, as in Docker and systemd, while kB, MB, GB and TB are decimal.
func ParseSize(text string) (int64, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	unit := strings.TrimLeft(lower, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(lower, unit), 64)
	scale, known := unitBytes(strings.TrimSpace(unit))
	if err != nil || !known {
		return 0, fmt.Errorf("%q is not a size: write it like 6GiB, 6G or 768M", text)
	}
	if number*scale > maxSizeBytes {
		return 0, fmt.Errorf("the size %q is above the limit of %s", text, FormatSize(maxSizeBytes))
	}
	return int64(number * scale), nil
}

func unitBytes(unit string) (float64, bool) {
	if unit == "" || unit == "b" {
		return 1, true
	}
	binary, decimal := 1.0, 1.0
	for _, letter := range []string{"k", "m", "g", "t"} {
		binary, decimal = binary*1024, decimal*1000
		switch unit {
		case letter, letter + "i", letter + "ib":
			return binary, true
		case letter + "b":
			return decimal, true
		}
	}
	return 0, false
}

// FormatSize writes a size for people, in binary units.
func FormatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
