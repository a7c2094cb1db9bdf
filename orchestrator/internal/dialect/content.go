package dialect

import (
	"encoding/base64"
	"strings"

	"github.com/sluice/sluice/client"
)

// Content is text and images, in the order of an API's parts. The zero value is empty.
type Content struct{ parts []contentPart }

// contentPart is an image if it has one, and otherwise a text.
type contentPart struct {
	text  string
	image []byte
}

// AddText adds a part with text.
func (c *Content) AddText(text string) { c.parts = append(c.parts, contentPart{text: text}) }

// AddImageURL adds the picture in a data URL, which stands at path in the body. It refuses any other URL.
func (c *Content) AddImageURL(path, url string) error {
	header, data, _ := strings.Cut(url, ",")
	switch header = strings.ToLower(header[:min(len(header), 256)]); {
	case url == "":
		return client.ErrInvalidJob.Withf("%s is missing: send the picture as data:image/png;base64,...", path)
	case isBase64(url):
		return client.ErrInvalidJob.Withf(`%s is bare base64, and lacks its prefix: put "data:image/png;base64," before it`, path)
	case !strings.HasPrefix(header, "data:"):
		return client.ErrInvalidJob.Withf("%s is a URL, and this server fetches nothing: send the picture's own bytes, in base64", path)
	case !strings.HasSuffix(header, ";base64"):
		return client.ErrInvalidJob.Withf("%s must be in base64, as in data:image/png;base64,...", path)
	}
	return c.AddImage(path, data)
}

// isBase64 judges by a text's start. A URL has a colon or a dot there, and base64 has neither.
func isBase64(text string) bool {
	const sampleBytes = 32
	_, err := base64.StdEncoding.DecodeString(text[:min(len(text), sampleBytes)])
	return err == nil
}

// AddImage adds a picture's file, which stands in base64 at path in the body.
func (c *Content) AddImage(path, encoded string) error {
	image, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
	if err != nil || len(image) == 0 {
		return client.ErrInvalidJob.Withf("%s must be a picture's file in base64", path)
	}
	c.parts = append(c.parts, contentPart{image: image})
	return nil
}

// Text is Join for a place that takes no images. path is that place in the body.
func (c *Content) Text(path string) (string, error) {
	text, images := c.Join()
	if len(images) > 0 {
		return "", client.ErrInvalidJob.Withf("%s has an image, and only text is supported there", path)
	}
	return text, nil
}

// Join returns the content of a job's message. A text that follows another starts on a new line.
func (c *Content) Join() (text string, images []client.Image) {
	var pieces []string
	length := 0
	for i, part := range c.parts {
		if part.image != nil {
			images = append(images, client.Image{Data: part.image, At: length})
			continue
		}
		if i > 0 && c.parts[i-1].image == nil {
			pieces, length = append(pieces, "\n"), length+len("\n")
		}
		pieces, length = append(pieces, part.text), length+len(part.text)
	}
	return strings.Join(pieces, ""), images
}

// Message returns a message with this content.
func (c *Content) Message(role string) client.Message {
	message := client.Message{Role: role}
	message.Content, message.Images = c.Join()
	return message
}
