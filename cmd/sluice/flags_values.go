package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/host/memory"
)

// flagValue is a pflag.Value that parses its text into a variable.
type flagValue[T any] struct {
	kind        string // what the help shows after the flag's name
	text        string // as it was given
	target      *T
	parse       func(text string) (T, error)
	refusesZero bool
	hints       hints
}

// hints tell the shell's completion more than a value's kind does.
type hints struct {
	words      []string // that it takes besides, such as auto
	extensions []string // of a file
}

// newValue sets target to initial, which the help shows unless it is zero.
func newValue[T any](kind string, target *T, initial T, parse func(string) (T, error)) *flagValue[T] {
	*target = initial
	v := &flagValue[T]{kind: kind, target: target, parse: parse}
	if !reflect.ValueOf(initial).IsZero() {
		v.text = fmt.Sprint(initial)
	}
	return v
}

func (v *flagValue[T]) String() string { return v.text }
func (v *flagValue[T]) Type() string   { return v.kind }

func (v *flagValue[T]) Set(text string) error {
	value, err := v.parse(text)
	if err == nil && v.refusesZero && reflect.ValueOf(value).IsZero() {
		return errors.New("use a value above 0: this limit cannot be turned off")
	}
	v.text, *v.target = text, value
	return err
}

// nonZero is for a limit where a user could take 0 to mean "none".
func (v *flagValue[T]) nonZero() *flagValue[T] {
	v.refusesZero = true
	return v
}

func (v *flagValue[T]) hinted() hints { return v.hints }

// or names words that the value takes besides.
func (v *flagValue[T]) or(words ...string) *flagValue[T] {
	v.hints.words = words
	return v
}

// startingAs replaces the default.
func (v *flagValue[T]) startingAs(initial T) *flagValue[T] {
	*v.target, v.text = initial, fmt.Sprint(initial)
	return v
}

// choice takes one of a few words. The first is the default.
func choice(target *string, words ...string) *flagValue[string] {
	return newValue(strings.Join(words, "|"), target, words[0], func(text string) (string, error) { return parseChoice(text, words) })
}

// choices takes one of a few words each time that its flag is given.
func choices(target *[]string, words ...string) *flagValue[[]string] {
	return newValue(strings.Join(words, "|"), target, nil, func(text string) ([]string, error) {
		word, err := parseChoice(text, words)
		return append(*target, word), err
	})
}

func parseChoice(text string, words []string) (string, error) {
	word := strings.ToLower(text)
	if !slices.Contains(words, word) {
		return "", fmt.Errorf("use one of %s", strings.Join(words, ", "))
	}
	return word, nil
}

// count takes a whole number up to a limit. The default is what target holds.
func count(target *int, limit int) *flagValue[int] {
	return newValue("int", target, *target, func(text string) (int, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 || n > limit {
			return 0, fmt.Errorf("use a whole number from 0 to %d", limit)
		}
		return n, nil
	})
}

// byteSize takes a size such as 6GiB, or auto, which it stores as 0.
func byteSize(target *int64) *flagValue[int64] {
	return newValue("size", target, 0, func(text string) (int64, error) {
		if text == "auto" {
			return 0, nil
		}
		bytes, err := memory.ParseSize(text)
		if err == nil && bytes == 0 {
			return 0, errors.New("use a size above 0, such as 6GiB, or auto")
		}
		return bytes, err
	}).or("auto")
}

// duration takes what Go writes (1m30s), days (7d) or plain seconds (90).
func duration(target *time.Duration, initial time.Duration) *flagValue[time.Duration] {
	return newValue("duration", target, initial, func(text string) (time.Duration, error) {
		const day, longest = 24 * time.Hour, 3650 * 24 * time.Hour
		number, unit := text, time.Second
		if days, ok := strings.CutSuffix(text, "d"); ok {
			number, unit = days, day
		}
		if n, err := strconv.ParseFloat(number, 64); err == nil && n >= 0 && n <= float64(longest/unit) {
			return time.Duration(n * float64(unit)), nil
		}
		parsed, err := time.ParseDuration(text)
		if err != nil || parsed < 0 || parsed > longest {
			return 0, errors.New("use a time from 0 to 3650d, such as 30s, 5m or 7d")
		}
		return parsed, nil
	})
}

// filePath takes any path. The shell offers those with the extensions, if there are any.
func filePath(target *string, initial string, extensions ...string) *flagValue[string] {
	v := newValue("file", target, initial, expandHome)
	v.hints.extensions = extensions
	return v
}

func folderPath(target *string, initial string) pflag.Value {
	return newValue("folder", target, initial, expandHome)
}

// expandHome expands ~/, which a shell does not do in a config file or after an equals sign.
func expandHome(path string) (string, error) {
	rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/")
	if home, err := os.UserHomeDir(); ok && err == nil {
		return filepath.Join(home, rest), nil
	}
	return path, nil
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
