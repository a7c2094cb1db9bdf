package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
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
