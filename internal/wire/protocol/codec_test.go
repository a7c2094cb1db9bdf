package protocol

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// fill sets every field, so that a new one is covered without a change here.
func fill(v reflect.Value, random *rand.Rand, depth int) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, random, depth)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random, depth)
	case reflect.Slice:
		if v.Type() == reflect.TypeFor[json.RawMessage]() {
			v.SetBytes([]byte(`{"z":[1],"a":"<"}`))
		} else if depth < 3 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0), random, depth+1)
		}
	case reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(key, random, depth)
		fill(value, random, depth)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case reflect.String:
		v.SetString("a\"\\\n\x01<é\u2028😀" + string(rune(random.Intn(0xd000))))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float32, reflect.Float64:
		v.SetFloat(random.NormFloat64() * math.Pow(10, float64(random.Intn(50)-25)))
	case reflect.Uint8, reflect.Uint64:
		v.SetUint(uint64(random.Intn(256)))
	default:
		v.SetInt(random.Int63() >> (64 - v.Type().Bits()))
	}
}

func TestTheCodecAgreesWithEncodingJSON(t *testing.T) {
	type result client.Result // without its MarshalJSON, which uses the codec
	random := rand.New(rand.NewSource(1))
	for range 100 {
		for _, value := range []any{new(Frame), new(Report), new(result), new(RouteStep)} {
			fill(reflect.ValueOf(value).Elem(), random, 0)
			want, _ := wire.Marshal(value)
			got, err := wire.AppendJSON(nil, value)
			theirs, ours, crossed := newLike(value), newLike(value), newLike(value)
			if err != nil || bytes.Contains(got, []byte("\n")) ||
				json.Unmarshal(want, theirs) != nil || wire.DecodeJSON(want, ours) != nil || json.Unmarshal(got, crossed) != nil {
				t.Fatalf("got %s, %v\nwant %s", got, err, want)
			}
			if diff := cmp.Diff(theirs, ours) + cmp.Diff(theirs, crossed); diff != "" {
				t.Fatal(diff)
			}
		}
	}
	if got, err := wire.AppendJSON(nil, client.Logprob{Logprob: float32(math.Inf(-1))}); err == nil {
		t.Errorf("infinity became %s", got)
	}
}

func newLike(pointer any) any { return reflect.New(reflect.TypeOf(pointer).Elem()).Interface() }

func TestAnUnreadableFrameIsNotQuoted(t *testing.T) {
	for _, message := range []string{`{"v":1,"tokens":"private"}`, `{"v":1,"text":private}`, `{"v":9,"text":"private"}`} {
		if _, err := DecodeFrame([]byte(message)); err == nil || strings.Contains(err.Error(), "private") {
			t.Errorf("%s: %v", message, err)
		}
	}
}
