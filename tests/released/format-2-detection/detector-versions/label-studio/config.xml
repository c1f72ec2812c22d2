<View>
  <Image name="image" value="$image" zoom="true" />
  <RectangleLabels name="label" toName="image">
    <Label value="red" />
    <Label value="green" />
  </RectangleLabels>
</View>