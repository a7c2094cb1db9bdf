package chat

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/tokenizer"
)

// A message with pictures has a list of parts as its content: {"type": "text", "text": ...} and {"type": "image"}. The adapter's passes
// join and move text, so while they run a picture is its number between two marks. It becomes a part again for the template.

const (
	pictureMark = "\ufdd1" + tokenizer.EscapeMark + "\ufdd5"
	// isWritten comes before the number of a picture that the template writes itself.
	isWritten = "="
)

var ErrNoVision = errors.New("the model cannot see pictures")

func isPicture(part jinja.Value) bool { return text(part, "type") == "image" }

func partsOf(message jinja.Value) []jinja.Value { return items(field(message, "content")) }

// pictureOrder returns the numbers of all pictures, for a template that gets the messages as they are.
func pictureOrder(messages []jinja.Value) (order []int) {
	for _, message := range messages {
		for _, part := range partsOf(message) {
			if isPicture(part) {
				order = append(order, len(order))
			}
		}
	}
	return order
}

// markPictures turns content with pictures into text. An error starts with the field's path.
func (a *adapter) markPictures(message jinja.Value) error {
	parts := partsOf(message)
	if !slices.ContainsFunc(parts, isPicture) {
		return nil
	}
	var content strings.Builder
	for i, part := range parts {
		switch {
		case isPicture(part):
			content.WriteString(pictureMark + strconv.Itoa(a.pictures) + pictureMark)
			a.pictures++
		case text(part, "type") == "text":
			content.WriteString(text(part, "text"))
		default:
			return fmt.Errorf(".content[%d] is neither text nor an image", i)
		}
	}
	set(message, "content", content.String())
	return nil
}

func newPart(kind, words string) jinja.Value {
	part := jinja.NewDict()
	set(part, "type", kind)
	if kind == "text" {
		set(part, "text", words)
	}
	return part
}

// restoreParts lets the template write the user's pictures. Few templates take any from other roles, so those stay in the text.
func (a *adapter) restoreParts(messages []jinja.Value) {
	for _, message := range messages {
		content := contentOf(message)
		switch {
		case a.pictures > 0 && a.can.pictureParts && roleOf(message) == "user" && strings.Contains(content, pictureMark):
			var parts []jinja.Value
			for i, piece := range strings.Split(content, pictureMark) {
				if i%2 == 1 {
					parts = append(parts, newPart("image", ""), newPart("text", pictureMark+isWritten+piece+pictureMark))
				} else if piece != "" {
					parts = append(parts, newPart("text", piece))
				}
			}
			message.AsDict().Set("content", jinja.NewList(parts))
		case !a.can.plainContent && partsOf(message) == nil:
			message.AsDict().Set("content", jinja.NewList([]jinja.Value{newPart("text", content)}))
		}
	}
}

// writePictures takes the marks out of the prompt, and returns the pictures' numbers in its order.
func (a *adapter) writePictures(prompt, pictureText string) (_ string, order []int, _ error) {
	if a.pictures == 0 {
		return prompt, nil, nil
	}
	pieces, shown := strings.Split(prompt, pictureMark), make([]int, a.pictures)
	for i := 1; i < len(pieces); i += 2 {
		digits, isInPrompt := strings.CutPrefix(pieces[i], isWritten)
		if number, err := strconv.Atoi(digits); err == nil && number >= 0 && number < a.pictures {
			order = append(order, number)
			shown[number]++
		}
		pieces[i] = pictureText
		if isInPrompt {
			pieces[i] = ""
		}
	}
	if number := slices.IndexFunc(shown, func(times int) bool { return times != 1 }); number >= 0 {
		return "", nil, fmt.Errorf("the chat template shows picture %d of the messages %d times, and not once", number+1, shown[number])
	}
	return strings.Join(pieces, ""), order, nil
}
