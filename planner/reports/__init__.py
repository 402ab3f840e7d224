"""What operators are shown: overviews, previews, reports, the atlas and exported flags."""
