package gguf

import (
	"fmt"
	"math"
	"reflect"
)

// Metadata maps a key to a string, a bool, a sized number (uint32, float32, ...) or a slice of one
// of these. The accessors report false for a key that is absent or holds another kind of value.
type Metadata map[string]any

const codeString, codeArray uint32 = 8, 9

// goTypes gives the Go type of a value by its code in a file.
var goTypes = [...]reflect.Type{
	0: reflect.TypeFor[uint8](), 1: reflect.TypeFor[int8](),
	2: reflect.TypeFor[uint16](), 3: reflect.TypeFor[int16](),
	4: reflect.TypeFor[uint32](), 5: reflect.TypeFor[int32](),
	6: reflect.TypeFor[float32](), 7: reflect.TypeFor[bool](),
	codeString: reflect.TypeFor[string](), codeArray: nil,
	10: reflect.TypeFor[uint64](), 11: reflect.TypeFor[int64](),
	12: reflect.TypeFor[float64](),
}

func (m Metadata) Text(key string) (string, bool) {
	v, ok := m[key].(string)
	return v, ok
}

func (m Metadata) Bool(key string) (value, ok bool) {
	value, ok = m[key].(bool)
	return value, ok
}

// Int returns an integer of any width.
func (m Metadata) Int(key string) (int, bool) { return asInt(reflect.ValueOf(m[key])) }

// Float returns a number of any type.
func (m Metadata) Float(key string) (float64, bool) { return asFloat(reflect.ValueOf(m[key])) }

// Texts returns an array of strings, which the caller must not change.
func (m Metadata) Texts(key string) ([]string, bool) {
	v, ok := m[key].([]string)
	return v, ok
}

// Ints returns an array of integers of any width.
func (m Metadata) Ints(key string) ([]int, bool) { return asSlice(m[key], asInt) }

// Floats returns an array of numbers of any type.
func (m Metadata) Floats(key string) ([]float64, bool) { return asSlice(m[key], asFloat) }

// alignment returns the multiple of bytes at which tensors start.
func (m Metadata) alignment() (int64, error) {
	const key = "general.alignment"
	if _, set := m[key]; !set {
		return defaultAlignment, nil
	}
	n, _ := m.Int(key)
	if n <= 0 || n > maxAlignment || n&(n-1) != 0 {
		return 0, fmt.Errorf("%s is not a power of two up to %d", key, maxAlignment)
	}
	return int64(n), nil
}

func asInt(v reflect.Value) (int, bool) {
	switch {
	case v.CanInt():
		return int(v.Int()), true
	case v.CanUint() && v.Uint() <= math.MaxInt:
		return int(v.Uint()), true
	}
	return 0, false
}

func asFloat(v reflect.Value) (float64, bool) {
	if v.CanFloat() {
		return v.Float(), true
	}
	n, ok := asInt(v)
	return float64(n), ok
}

func asSlice[T any](value any, element func(reflect.Value) (T, bool)) ([]T, bool) {
	v := reflect.ValueOf(value)
	if v.Kind() != reflect.Slice {
		return nil, false
	}
	out := make([]T, v.Len())
	for i := range out {
		converted, ok := element(v.Index(i))
		if !ok {
			return nil, false
		}
		out[i] = converted
	}
	return out, true
}
