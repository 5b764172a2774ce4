"""Are the results right? If not, where and why?"""
