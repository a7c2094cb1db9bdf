package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/host/memory"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

// newChoice makes the first word the default.
func newChoice(allowed ...string) *choice { return &choice{allowed[0], allowed} }

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(text string) error {
	text = strings.ToLower(text)
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("use one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = text
	return nil
}

// count is a flag that takes a whole number up to a limit. Zero stands for automatic.
type count struct {
	value *int
	limit int
}

func (c count) String() string { return strconv.Itoa(*c.value) }
func (c count) Type() string   { return "int" }

func (c count) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 || n > c.limit {
		return fmt.Errorf("use a whole number from 0 to %d", c.limit)
	}
	*c.value = n
	return nil
}

// byteSize is a flag that takes a size such as 6GiB. Zero stands for automatic.
type byteSize struct{ value *int64 }

func (s byteSize) String() string { return strconv.FormatInt(*s.value, 10) }
func (s byteSize) Type() string   { return "size" }

func (s byteSize) Set(text string) (err error) {
	if *s.value = 0; text != "auto" {
		*s.value, err = memory.ParseSize(text)
	}
	return err
}

// durationValue is a flag that takes what Go writes (1m30s), days (7d) or plain seconds (90).
type durationValue struct{ value *time.Duration }

func duration(value *time.Duration, initial time.Duration) durationValue {
	*value = initial
	return durationValue{value}
}

func (d durationValue) Type() string { return "duration" }

func (d durationValue) String() string {
	if *d.value == 0 {
		return "0" // which the help leaves out
	}
	return d.value.String()
}

func (d durationValue) Set(text string) error {
	const day, longest = 24 * time.Hour, 3650 * 24 * time.Hour
	number, unit := text, time.Second
	if days, ok := strings.CutSuffix(text, "d"); ok {
		number, unit = days, day
	}
	parsed, err := time.ParseDuration(text)
	if n, numberErr := strconv.ParseFloat(number, 64); numberErr == nil && n >= 0 && n <= float64(longest/unit) {
		parsed, err = time.Duration(n*float64(unit)), nil
	}
	if err != nil || parsed < 0 || parsed > longest {
		return errors.New("use a time from 0 to 3650d, such as 30s, 5m or 7d")
	}
	*d.value = parsed
	return nil
}

// nonZero is a count or a duration for which 0 could be taken to mean "none" or "no limit", and means neither.
type nonZero struct{ pflag.Value }

func (v nonZero) Set(text string) error {
	err := v.Value.Set(text)
	if err == nil && v.String() == "0" {
		return errors.New("use a value above 0: this limit cannot be turned off")
	}
	return err
}

// checked is a flag that must agree with others. Its check runs once all are set.
type checked struct {
	pflag.Value
	check func() error
}

func checkFlags(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if value, ok := flag.Value.(checked); ok && err == nil {
			err = value.check()
		}
	})
	return err
}
