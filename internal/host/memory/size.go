package memory

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

const maxSizeBytes = 1 << 60

var unitBytes = map[string]float64{
	"": 1, "b": 1,
	"k": 1 << 10, "ki": 1 << 10, "kib": 1 << 10, "kb": 1e3,
	"m": 1 << 20, "mi": 1 << 20, "mib": 1 << 20, "mb": 1e6,
	"g": 1 << 30, "gi": 1 << 30, "gib": 1 << 30, "gb": 1e9,
	"t": 1 << 40, "ti": 1 << 40, "tib": 1 << 40, "tb": 1e12,
}

// ParseSize reads a size such as 6GiB, 1.5G or 4096. A lone letter is a binary
// unit, as in Docker and systemd, while kB, MB, GB and TB are decimal.
func ParseSize(text string) (int64, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	unit := strings.TrimLeft(lower, "0123456789.")
	number, err := strconv.ParseFloat(strings.TrimSuffix(lower, unit), 64)
	scale, known := unitBytes[strings.TrimSpace(unit)]
	if err != nil || !known {
		return 0, fmt.Errorf("%q is not a size: write it like 6GiB, 6G or 768M", text)
	}
	if number*scale > maxSizeBytes {
		return 0, fmt.Errorf("the size %q is above the limit of %s", text, FormatSize(maxSizeBytes))
	}
	return int64(number * scale), nil
}

// FormatSize writes a size for people, in binary units, as Sluice does for memory, disks and downloads alike.
func FormatSize(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
