package chat

import (
	"errors"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// strftimeAt returns transformers' strftime_now. It formats as C does in the English locale, and leaves unknown directives.
func strftimeAt(now time.Time) function {
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if len(args) != 1 || !args[0].IsString() {
			return jinja.Undefined(), errors.New("strftime_now takes one string")
		}
		var pairs []string
		for directive, layout := range map[string]string{
			"Y": "2006", "y": "06", "m": "01", "-m": "1", "B": "January", "b": "Jan",
			"d": "02", "-d": "2", "e": "_2", "j": "002", "A": "Monday", "a": "Mon", "F": "2006-01-02",
			"H": "15", "I": "03", "-I": "3", "M": "04", "S": "05", "p": "PM", "T": "15:04:05", "%": "%",
		} {
			pairs = append(pairs, "%"+directive, now.Format(layout))
		}
		return jinja.NewString(strings.NewReplacer(pairs...).Replace(args[0].AsString())), nil
	}
}
