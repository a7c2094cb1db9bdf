package chat

import (
	"strings"
	"time"
)

// strftime formats as C does in the English locale. It leaves a directive that it does not know as it is.
func strftime(t time.Time, format string) string {
	var pairs []string
	for directive, layout := range map[string]string{
		"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan",
		"d": "02", "-d": "2", "e": "_2", "j": "002", "A": "Monday", "a": "Mon", "F": "2006-01-02",
		"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "T": "15:04:05", "%": "%",
	} {
		pairs = append(pairs, "%"+directive, t.Format(layout))
	}
	return strings.NewReplacer(pairs...).Replace(format)
}
