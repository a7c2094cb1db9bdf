package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// addedScore is llama.cpp's score for a token that no merge makes.
const addedScore = -1000

// readPieces reads a SentencePiece vocabulary, and adds its own keys to m. It prefers tokenizer.model,
// which has the true scores.
func (v *vocabulary) readPieces(dir string, m gguf.Metadata) error {
	scores := make([]float32, len(v.tokens))
	hasPrefix, scheme := true, ""
	switch data, err := readSmall(dir, piecesFile); {
	case err == nil:
		hasPrefix, err = v.readPiecesModel(data, scores)
		if err != nil {
			return fmt.Errorf("%s: %w", piecesFile, err)
		}
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case !v.hasJSON:
		return fmt.Errorf("there is no %s or %s; save the tokenizer beside the weights with transformers",
			tokenizerFile, piecesFile)
	default:
		if err := v.scoreByMerges(scores); err != nil {
			return fmt.Errorf("%s: %w", tokenizerFile, err)
		}
	}
	var err error
	if v.hasJSON {
		hasPrefix, scheme, err = v.spacePrefix()
	} else {
		scheme, err = v.readWithoutJSON(dir, &hasPrefix)
	}
	if err != nil {
		return err
	}
	if err := v.setAddedTokens(); err != nil {
		return err
	}
	for _, added := range v.Added {
		scores[added.ID] = addedScore
	}
	for id, kind := range v.kinds {
		if kind == userDefinedToken { // it is matched in the text as it came
			v.tokens[id] = strings.ReplaceAll(v.tokens[id], "▁", " ")
		}
	}
	m["tokenizer.ggml.model"], m["tokenizer.ggml.pre"], m["tokenizer.ggml.scores"] = "llama", "default", scores
	m["tokenizer.ggml.add_space_prefix"] = hasPrefix
	if hasPrefix && scheme != "" {
		m["tokenizer.ggml.space_prefix_scheme"] = scheme // llama.cpp has no key for it, and ignores this one
	}
	return nil
}

// scoreByMerges reads the pieces of tokenizer.json, which keeps their scores only as the order of its merges.
func (v *vocabulary) scoreByMerges(scores []float32) error {
	ids, err := v.setBaseTokens()
	if err != nil {
		return err
	}
	for text, id := range ids {
		scores[id] = -float32(len(v.Model.Merges) + 1)
		if len(text) == len("<0x00>") && strings.HasPrefix(text, "<0x") && text[5] == '>' {
			v.kinds[id] = byteToken
		}
	}
	for rank, merge := range v.Model.Merges {
		if id, ok := ids[strings.Replace(string(merge), " ", "", 1)]; ok {
			scores[id] = max(scores[id], -float32(rank))
		}
	}
	return nil
}

// readWithoutJSON takes from two older files what tokenizer.json would say, and returns the scheme of the space prefix.
func (v *vocabulary) readWithoutJSON(dir string, hasPrefix *bool) (scheme string, err error) {
	settings := struct {
		Added     map[int]addedToken `json:"added_tokens_decoder"`
		AddsStart bool               `json:"add_bos_token"`
		HasPrefix *bool              `json:"add_prefix_space"`
		Legacy    bool
	}{AddsStart: true}
	var ids map[string]int
	for name, value := range map[string]any{tokenizerConfigFile: &settings, addedTokensFile: &ids} {
		if _, err := readJSON(dir, name, value); err != nil {
			return "", err
		}
	}
	for text, id := range ids {
		if _, isKnown := settings.Added[id]; !isKnown {
			v.Added = append(v.Added, addedToken{ID: id, Content: text})
		}
	}
	for id, added := range settings.Added {
		added.ID = id
		v.Added = append(v.Added, added)
	}
	v.addsStart = settings.AddsStart
	if settings.HasPrefix != nil {
		*hasPrefix = *settings.HasPrefix
	}
	if settings.Legacy {
		return "always", nil
	}
	return "first", nil
}

// The fields of SentencePiece's ModelProto, and of the messages within it.
const (
	modelPiece, modelTrainer, modelNormalizer = 1, 2, 3
	pieceText, pieceScore, pieceKind          = 1, 2, 3

	trainerAlgorithm, trainerSpaceIsSuffix, trainerByteFallback = 3, 24, 35
	normalizerRules, normalizerPrefix, normalizerTrims          = 2, 3, 4

	algorithmBPE = 2
)

// readPiecesModel fills in tokens, kinds and scores, and reports whether the model puts a space before a text.
func (v *vocabulary) readPiecesModel(data []byte, scores []float32) (hasPrefix bool, err error) {
	var damage error
	last := func(message []byte, into map[protowire.Number]protoField) map[protowire.Number]protoField {
		err := eachField(message, func(number protowire.Number, field protoField) error { into[number] = field; return nil })
		if err != nil {
			damage = err
		}
		return into
	}
	// Each starts with the defaults of the format. The kinds of piece are numbered as llama.cpp's.
	trainer := map[protowire.Number]protoField{}
	normalizer := map[protowire.Number]protoField{normalizerPrefix: {number: 1}, normalizerTrims: {number: 1}}
	pieces := 0
	err = eachField(data, func(number protowire.Number, field protoField) error {
		switch number {
		case modelTrainer:
			last(field.bytes, trainer)
		case modelNormalizer:
			last(field.bytes, normalizer)
		case modelPiece:
			piece := last(field.bytes, map[protowire.Number]protoField{pieceKind: {number: uint64(normalToken)}})
			kind := piece[pieceKind].number
			if kind < uint64(normalToken) || kind > uint64(byteToken) {
				return errDamagedPieces
			}
			if err := v.set(pieces, string(piece[pieceText].bytes), int32(kind)); err != nil {
				return err
			}
			scores[pieces] = math.Float32frombits(uint32(piece[pieceScore].number))
			pieces++
		}
		return damage
	})
	switch {
	case err != nil:
		return false, err
	case pieces == 0:
		return false, errDamagedPieces
	case trainer[trainerAlgorithm].number != algorithmBPE || trainer[trainerByteFallback].number == 0:
		return false, errors.New("only BPE with byte_fallback is supported; use another model")
	case len(normalizer[normalizerRules].bytes) > 0 || normalizer[normalizerTrims].number != 0 ||
		trainer[trainerSpaceIsSuffix].number != 0:
		return false, errors.New("normalization rules, remove_extra_whitespaces and treat_whitespace_as_suffix " +
			"are not supported; use another model")
	}
	return normalizer[normalizerPrefix].number != 0, nil
}

var errDamagedPieces = errors.New("it is damaged, or no SentencePiece model; download it again")

// protoField is a value in a protocol buffer: bytes, or the bits of a number.
type protoField struct {
	bytes  []byte
	number uint64
}

func eachField(message []byte, visit func(protowire.Number, protoField) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return errDamagedPieces
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		var field protoField
		switch value := message[tagSize:size]; kind {
		case protowire.BytesType:
			field.bytes, _ = protowire.ConsumeBytes(value)
		case protowire.VarintType:
			field.number, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed32Type:
			bits, _ := protowire.ConsumeFixed32(value)
			field.number = uint64(bits)
		}
		if err := visit(number, field); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}
